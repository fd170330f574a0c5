#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {

constexpr float kUsualLeak = 0.01F;

/// (x) -> f(x), element by element.
struct Activation final : Op {
  explicit Activation(ActivationKind kind, float leak = kUsualLeak) : kind(kind), leak(leak) {}

  std::string_view name() const override;
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::elementwise(signature);
    rule.takes_zero_rows = true;
    return rule;
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }
  Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;

  ActivationKind kind;
  float leak;  ///< A leaky ReLU's slope below 0.
};

/// (dy, x) -> (dx = dy · f'(x), and with `sums_columns` the FP32 sum of the rounded dx's rows).
struct ActivationBackward final : Op {
  ActivationBackward(ActivationKind kind, float leak, bool sums_columns = false)
      : kind(kind), leak(leak), sums_columns(sums_columns) {}

  std::string_view name() const override { return Activation(kind).name(); }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_overwrite(size_t output, size_t /*input*/) const override { return output == 0; }
  bool can_accumulate(size_t output) const override { return output == 1; }

  ActivationKind kind;
  float leak;
  bool sums_columns;
};

/// (x) -> f(gate) · up, where each row of x is its gate half followed by its up half.
struct SwiGlu final : Op {
  explicit SwiGlu(ActivationKind kind = ActivationKind::silu) : kind(kind) {}

  std::string_view name() const override { return kind == ActivationKind::silu ? "swiglu" : "glu"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;

  ActivationKind kind;
};

/// (dy, x) -> dx.
struct SwiGluBackward final : Op {
  explicit SwiGluBackward(ActivationKind kind = ActivationKind::silu) : kind(kind) {}

  std::string_view name() const override { return kind == ActivationKind::silu ? "swiglu" : "glu"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 1; }

  ActivationKind kind;
};

}  // namespace lockstep
