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
  /// How its gradient lies among a group of ranks that all hold its parameters, or shards of them.
  struct Gradient {
    Axis ranks;
    Placement::Kind placement;
  };

  /// Whether ZeRO gives each of several ranks an equal part of it.
  bool is_sharded() const { return zero_group.size() > 1; }

  /// The groups of more than one rank among which its gradient is placed so.
  std::vector<Axis> groups_where(Placement::Kind placement) const;

  std::string name;      ///< Of its first parameter.
  int64_t elements = 0;  ///< With the padding, which is zero and stays so.
  Range updated;         ///< The elements that this rank updates.
  Range owned;  ///< Those of them that it counts in the norm and saves. One rank of the job has each element.

  std::optional<int> group;  ///< The optimizer's. Absent if the model never reads these parameters.
  bool has_matrices = false;

  Axis gradient_group;              ///< The ranks that use it on other samples. Backward sums over them.
  Axis zero_group;                  ///< The ranks that each update a part of it.
  std::vector<Gradient> gradients;  ///< On the other axes. The update sums those that are partial.

  int64_t first_among_wholes = 0;
  int64_t first_among_parts = 0;
};

/// All of a rank's buckets end to end: either whole, or only the parts that it updates.
struct FlatBuffer {
  bool has_whole(const Bucket& bucket) const { return holds_wholes || !bucket.is_sharded(); }

  /// Some elements of a bucket, which the buffer must hold.
  StateRef part(const Bucket& bucket, Range elements) const;
  StateRef own(const Bucket& bucket) const { return part(bucket, bucket.updated); }

  /// Each bucket whole, as a graph sees it. Where the buffer has only a part, that is a temporary. A graph
  /// gets the same values each time.
  std::vector<ValueId> wholes(Graph& graph, std::span<const Bucket> buckets) const;

  StateRef state;
  bool holds_wholes = true;
  /// For gradients that are summed in one order. Their `wholes` are always temporaries.
  bool is_bitwise = false;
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
