#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/attention/packed_rows.h>

namespace lockstep {

/// (x [..., width], a table of PackedRow) -> [texts, width]: a vector for the tokens of each line of the
/// table, or zeros for a line that has none. The lines count through all of x's rows, and may leave gaps.
struct PoolTexts final : Op {
  explicit PoolTexts(TextPoolingKind kind) : kind(kind) {}

  std::string_view name() const override { return "pool_texts"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;

  TextPoolingKind kind;
};

/// (x, table, dy) -> dx. Tokens that tie for the largest value share its gradient equally.
struct PoolTextsBackward final : Op {
  explicit PoolTextsBackward(TextPoolingKind kind) : kind(kind) {}

  std::string_view name() const override { return "pool_texts"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  TextPoolingKind kind;
};

/// The tokens of a line that go into its vector.
LOCKSTEP_HOST_DEVICE inline PackedRow pooled_tokens(PackedRow line, TextPoolingKind kind, int32_t tokens) {
  return line.clamped(tokens, kind == TextPoolingKind::first ? 1 : tokens);
}

}  // namespace lockstep
