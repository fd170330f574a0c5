#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <lockstep/core/graph/kernel.h>

namespace lockstep {

/// The directions along which a job's work is shared out. No part of the API.
enum class MeshAxis {
  data,      ///< The samples of a batch: among replicas, and among a replica's micro-batches.
  context,   ///< Tokens: packed passes and generation put those of several sequences side by side.
  tensor,    ///< Features, heads and the vocabulary.
  pipeline,  ///< Blocks.
};

/// Says along which axes an op can work on a shard of its inputs, and give that shard of its result.
struct ShardingRule {
  /// Each element of the result comes from the same element of each input, after broadcasting.
  static ShardingRule elementwise(const Signature& signature);

  /// The op mixes elements along these axes of its first input, and keeps the other axes where they are.
  /// Further inputs broadcast against the first.
  static ShardingRule along(const Signature& signature, const std::vector<int>& axes);

  // The rest is Lockstep's own, and no part of its API.

  /// One for each axis of an operand. As in einsum, axes with the same number correspond.
  using Labels = std::vector<int>;
  static constexpr int kMixed = -1;     ///< It cannot be sharded.
  static constexpr int kGathered = -2;  ///< It can, since the op sees to other shards and to borders itself.

  /// The result is the first input's elements in their order, in any shape.
  static ShardingRule view();

  /// Some places along one axis of an input.
  struct Piece {
    size_t input = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  /// An axis that the op cuts up. It can be sharded if each piece is made of whole segments: see Placement.
  struct Cut {
    int label = 0;
    std::vector<Piece> pieces;
    bool combines = false;  ///< They make one segment of the result, as gate and up do, or q, k and v.
  };

  enum class Exchange {
    none,
    sum,      ///< From a partial sum to a replicated value.
    fan_out,  ///< The same for the gradient.
  };

  std::vector<Labels> inputs;  ///< Any further inputs are tables of Lockstep's own, which need no check.
  Labels output;
  bool is_view = false;
  std::optional<int64_t> whole_columns;  ///< Of a view: its last axis is said to be a shard of so many.
  std::optional<Cut> cut;
  std::optional<int> summed;  ///< If this label is sharded, the result is a partial sum.
  bool is_linear = false;     ///< In the first input, which can therefore be a partial sum.
  /// Where the result is a partial sum, inputs from this one on are added by one rank only.
  size_t first_addend = SIZE_MAX;
  Exchange exchange = Exchange::none;
  MeshAxis exchange_axis = MeshAxis::tensor;
  bool numbers_samples = false;  ///< It takes an index along its first axis for a sample's number.
  bool takes_zero_rows = false;  ///< They stay finite, so the op can run on shards that end in padding.
};

}  // namespace lockstep
