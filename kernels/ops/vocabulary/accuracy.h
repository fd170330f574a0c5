#pragma once

#include <limits>

#include <lockstep/core/graph/op.h>
#include <lockstep/kernels/ops/vocabulary/embedding.h>

// Top-1 accuracy in two steps, so that ranks which each hold part of the vocabulary exchange two numbers a
// token and not their logits. Targets are int32 [rows]; a negative one is never correct.
namespace lockstep {

/// (logits [rows, columns], targets) -> FP32 [rows, 2]: the shard's largest logit (-infinity for an empty
/// shard), and 1 if its first occurrence is the target, otherwise 0.
struct TopLogit final : Op {
  explicit TopLogit(VocabularyShard shard) : shard(shard) {}

  std::string_view name() const override { return "top_logit"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  VocabularyShard shard;
};

/// (all shards' results [shards, rows, 2], in the order of their tokens; targets) -> FP32 [1]: the number of
/// rows whose target is the first largest logit of the whole vocabulary.
struct CountCorrect final : Op {
  std::string_view name() const override { return "count_correct"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
};

constexpr float kLowestLogit = -std::numeric_limits<float>::infinity();

/// The order of torch.argmax, in which NaN is larger than every number.
constexpr bool outranks(float logit, float other) {
  return !(logit <= other) && other >= kLowestLogit;
}

/// CountCorrect's rule for one row, whose pair of results from each shard is `stride` after the last.
constexpr bool is_correct(const float* results, int64_t shards, int64_t stride, int32_t target) {
  const float* best = results;
  for (int64_t shard = 1; shard < shards; ++shard) {
    if (outranks(results[shard * stride], best[0])) best = results + shard * stride;
  }
  // If every logit is -infinity the first token wins, though an empty shard may come before its own.
  return best[0] == kLowestLogit ? target == 0 : target >= 0 && best[1] != 0;
}

}  // namespace lockstep
