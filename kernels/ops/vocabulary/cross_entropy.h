#pragma once

#include <lockstep/core/graph/op.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

// Cross-entropy in three steps, so that ranks which each hold part of the vocabulary exchange two numbers a
// token and not their logits. Targets are int32 [rows]; a negative one carries no loss.
namespace lockstep {

/// (logits [rows, columns], targets) -> FP32 [rows, 2]: the log-sum-exp of the shard's logits (-infinity
/// for an empty shard), and the target's logit (0 unless the target is in the shard).
struct LogitStats final : Op {
  explicit LogitStats(VocabularyShard shard) : shard(shard) {}

  std::string_view name() const override { return "logit_stats"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  VocabularyShard shard;
};

/// (all shards' stats [shards, rows, 2], targets) -> (lse FP32 [rows], the sum of the rows' losses FP32 [1]).
/// lse is the log-sum-exp over the whole vocabulary.
struct TokenLoss final : Op {
  std::string_view name() const override { return "cross_entropy"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t output) const override { return output == 1; }
};

/// (logits, lse, targets, dloss FP32 [1] or [rows]) -> dloss · (softmax - one-hot target), like the logits.
/// It is exactly zero in padding columns and in rows that carry no loss.
struct LogitGradient final : Op {
  explicit LogitGradient(VocabularyShard shard) : shard(shard) {}

  std::string_view name() const override { return "cross_entropy"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }

  VocabularyShard shard;
};

/// (logits, targets, dloss) -> (LogitStats' result, LogitGradient's), from one pass over the logits. It is
/// for a rank that holds the whole vocabulary, and so need not wait for others' statistics.
struct LogitStatsAndGradient final : Op {
  explicit LogitStatsAndGradient(int32_t vocabulary) : shard{0, vocabulary} {}

  std::string_view name() const override { return "cross_entropy"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t output, size_t input) const override { return output == 1 && input == 0; }

  VocabularyShard shard;
};

}  // namespace lockstep
