#pragma once

#include <lockstep/core/graph/record.h>

namespace lockstep {

/// The tokens `first` to `first + count - 1`, which one tensor-parallel rank holds. Its tables and logits
/// start with them; any rows or columns after them are padding. `count` can be 0.
struct VocabularyShard {
  int32_t first = 0;
  int32_t count = 0;
};

/// (table [rows, width], int32 ids) -> each id's row, or zeros for an id outside the shard.
struct Embedding final : Op {
  explicit Embedding(VocabularyShard shard) : shard(shard) {}

  std::string_view name() const override { return "embedding"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;

  VocabularyShard shard;
};

/// (dy, ids) -> the FP32 gradient of the whole table. The rows of one id are summed in a fixed order.
struct EmbeddingBackward final : Op {
  /// A GPU sums chunks of this many sorted tokens, with one partial row for each.
  static constexpr int64_t kGpuChunk = 64;

  EmbeddingBackward(VocabularyShard shard, int64_t table_rows) : shard(shard), table_rows(table_rows) {}

  std::string_view name() const override { return "embedding"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }

  VocabularyShard shard;
  int64_t table_rows;
};

Tensor embed(Tensor table, Tensor ids, VocabularyShard shard, Where where = Where::current());

}  // namespace lockstep
