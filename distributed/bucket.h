#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// Neighbouring parameters that are treated alike, so that one kernel or collective covers them all.
struct Bucket {
  /// Whether ZeRO gives each data-parallel rank an equal part of it.
  bool is_sharded() const { return own.count < elements; }

  std::string name;      ///< Of its first parameter.
  int64_t elements = 0;  ///< With the padding, which is zero and stays so.
  Range own;             ///< The elements that this rank updates.
  Range owned;  ///< Those of them that it counts in the norm and saves. One rank of the job has each element.

  std::optional<int> group;  ///< The optimizer's. Absent if the model never reads these parameters.
  bool has_matrices = false;
  bool is_split = false;    ///< The ranks of the tensor group hold different parts of its tensors.
  bool is_partial = false;  ///< Its gradient is still to be summed over the tensor group.
  bool is_tied = false;     ///< The first and the last stage both hold it.

  int64_t first_among_wholes = 0;
  int64_t first_among_parts = 0;
};

/// All of a rank's buckets end to end: either whole, or only the parts that it updates.
struct FlatBuffer {
  bool has_whole(const Bucket& bucket) const { return holds_wholes || !bucket.is_sharded(); }

  /// Some elements of a bucket, which the buffer must hold.
  StateRef part(const Bucket& bucket, Range elements) const;
  StateRef own(const Bucket& bucket) const { return part(bucket, bucket.own); }

  /// Each bucket whole, as a graph sees it. Where the buffer has only a part, that is a new temporary.
  std::vector<ValueId> wholes(Graph& graph, std::span<const Bucket> buckets) const;

  StateRef state;
  bool holds_wholes = true;
};

/// Says which of a graph's `FlatBuffer::wholes` a value lies in.
class BucketFinder {
 public:
  BucketFinder(const Graph& graph, std::span<const ValueId> wholes);

  std::optional<size_t> operator()(ValueId id) const;

 private:
  const Graph& graph_;
  std::span<const ValueId> wholes_;
  std::map<std::pair<Storage, size_t>, size_t> starts_;
};

}  // namespace lockstep
