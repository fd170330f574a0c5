#pragma once

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/op.h>
#include <lockstep/kernels/ops/update/update_math.h>

// The ops that end a step. DecideUpdate and AdamW revise their outputs, so they are always recorded with
// Write::accumulate, which declares those as read too.
namespace lockstep {

/// The type and shape of a tensor that holds an UpdateState.
TensorSpec update_state_spec();

/// (FP32 x) -> FP32 [1], the sum of x's squares.
struct SumSquares final : Op {
  /// How many partial sums a GPU's blocks write to the workspace.
  static int64_t gpu_partials(int64_t elements);

  std::string_view name() const override { return "sum_squares"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
};

/// (the loss sum and target count FP32 [2], the gradients' sum of squares FP32 [1], the learning rate
/// FP32 [1], [UpdateLimits FP32 [2]]) -> the UpdateState, revised by decide_update.
struct DecideUpdate final : Op {
  explicit DecideUpdate(const UpdateRules& rules) : rules(rules) {}

  std::string_view name() const override { return "decide_update"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }

  UpdateRules rules;
};

/// (FP32 gradient, UpdateState) -> (FP32 weight, first moment, second moment, [working copy]), all revised
/// as torch.optim.AdamW does, or all left alone if the state says to skip:
///   g = gradient · gradient_factor;  m = beta1 m + (1 - beta1) g;  v = beta2 v + (1 - beta2) g²
///   weight = weight (1 - learning_rate · weight_decay) - step_size · m / (sqrt(v) second_correction +
///   epsilon)
/// For torch.optim.Adam, weight_decay · weight is added to g instead. The working copy is the weight rounded
/// to `working`, and is absent if that is FP32.
struct AdamW final : Op {
  AdamW(const AdamWOptions& options, DType working) : options(options), working(working) {}

  std::string_view name() const override { return "adamw"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }

  AdamWOptions options;
  DType working;
};

/// (FP32 x, int32 step [1]) -> x in BF16. Each element is rounded away from zero with the probability that
/// makes the result unbiased, so that changes smaller than BF16's spacing still add up. x has whole groups.
struct RoundStochastically final : Op {
  static constexpr int kGroup = 8;  ///< Elements that one draw decides, with 16 bits each.

  RoundStochastically(uint64_t key, int64_t first) : key(key), first(first) {}

  std::string_view name() const override { return "round_stochastically"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  LOCKSTEP_HOST_DEVICE static Words4 draw(uint64_t key, int64_t group, int32_t step) {
    return philox(key, {{static_cast<uint32_t>(group), static_cast<uint32_t>(group >> 32),
                         static_cast<uint32_t>(step), 0}});
  }

  /// From and to the bits of an FP32, with the low 16 bits of `noise`.
  LOCKSTEP_HOST_DEVICE static uint32_t rounded(uint32_t bits, uint32_t noise) {
    constexpr uint32_t kExponent = 0x7F800000;
    return (bits & kExponent) == kExponent ? bits : (bits + (noise & 0xFFFF)) & 0xFFFF0000;
  }

  uint64_t key;
  int64_t first;  ///< The place of x among all the elements that have this key.
};

}  // namespace lockstep
