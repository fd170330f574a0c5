#pragma once

#include <functional>

#include <lockstep/core/tensor.h>

// The few ops that differentiation itself records. All others are in kernels/.
namespace lockstep {

/// (a, b) -> a + b, for two floating-point tensors of one type and shape.
struct Add final : Op {
  std::string_view name() const override { return "add"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }
  std::shared_ptr<const Op> for_rows(const RowShare& /*share*/) const override {
    return std::make_shared<Add>();
  }
};

/// (x) -> x as another floating-point type, or as the same one, which copies it.
struct Cast final : Op {
  explicit Cast(DType dtype) : dtype(dtype) {}

  std::string_view name() const override { return "cast"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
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

/// The right operand of an operator, which cannot have a defaulted argument to learn where it was called.
struct Operand {
  Operand(Tensor tensor, Where where = Where::current()) : tensor(tensor), where(where) {}

  Tensor tensor;
  Where where;
};

Tensor operator+(Tensor a, const Operand& b);

Tensor cast(Tensor x, DType dtype, Where where = Where::current());

/// These write to a tensor that exists, and no gradient flows through them.
void copy_into(Tensor to, Tensor from, Write write = Write::replace, Where where = Where::current());
void fill_with_zeros(Tensor x, Where where = Where::current());

/// Returns `result`, differentiated by `rule` and not through the ops that made it. The rule sees
/// `inputs[i]` as its input i + 1.
Tensor with_gradient(Tensor result, const std::vector<Tensor>& inputs, std::function<void(Backward&)> rule,
                     Where where = Where::current());

}  // namespace lockstep
