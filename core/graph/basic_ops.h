#pragma once

#include <lockstep/core/graph/record.h>

// The few ops that differentiation itself records. All others are in kernels/.
namespace lockstep {

/// (a, b) -> a + b, for two floating-point tensors of one type and shape.
struct Add final : Op {
  std::string_view name() const override { return "add"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::elementwise(signature);
    rule.takes_zero_rows = true;
    return rule;
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }
};

/// (x) -> x as another floating-point type, or as the same one, which copies it.
struct Cast final : Op {
  explicit Cast(DType dtype) : dtype(dtype) {}

  std::string_view name() const override { return "cast"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::elementwise(signature);
  }
  void backward(Backward& pass) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }

  DType dtype;
};

/// () -> a floating-point tensor of zeros.
struct Zeros final : Op {
  explicit Zeros(TensorSpec spec) : spec(std::move(spec)) {}

  std::string_view name() const override { return "zeros"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;

  TensorSpec spec;
};

/// These write to a tensor that exists, and no gradient flows through them.
void copy_into(Tensor to, Tensor from, Write write = Write::replace, Where where = Where::current());
void fill_with_zeros(Tensor x, Where where = Where::current());

}  // namespace lockstep
