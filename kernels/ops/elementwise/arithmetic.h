#pragma once

#include <optional>

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {

/// What Elementwise computes from its operands a, b and c.
enum class Formula {
  copy,
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  greater,
  equal,
  if_else,
  abs,
  sign,
  sqrt,
  exp,
  expm1,
  log,
  softplus,

  // In these, a is the gradient of a result.
  divisor_gradient,  ///< Of b / c, by c.
  maximum_gradient,  ///< Of maximum(b, c), by b.
  abs_gradient,      ///< This and the rest: of that function of b.
  sqrt_gradient,
  exp_gradient,
  softplus_gradient,
};

constexpr size_t kFormulaCount = static_cast<size_t>(Formula::softplus_gradient) + 1;

/// (the operands that are tensors, of any types) -> the formula at each element of their broadcast shape.
struct Elementwise final : Op {
  static constexpr size_t kMostOperands = 3;

  struct Slot {
    std::optional<float> number;  ///< Absent for a tensor, which is the next input.
    bool is_like_result = false;  ///< A tensor of the result's type and shape.
  };

  Elementwise(Formula formula, DType dtype, Shape least_shape)
      : formula(formula), dtype(dtype), least_shape(std::move(least_shape)) {}

  std::string_view name() const override;
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t output, size_t input) const override;

  Formula formula;
  DType dtype;        ///< Of the result: floating-point.
  Shape least_shape;  ///< It takes part in broadcasting, as an operand's would.
  std::vector<Slot> slots;
};

/// Records Elementwise. At least one operand is a tensor.
Tensor elementwise(Formula formula, const std::vector<Operand>& operands, DType dtype,
                   const Shape& least_shape = {}, Where where = Where::current());

/// The type in which arithmetic on a tensor gives its result.
constexpr DType floating(DType dtype) {
  return is_floating(dtype) ? dtype : DType::f32;
}

/// Writes `value`, rounded to the target's type, wherever the condition is 0. The target is an input of the
/// node as well as its output, so it counts as read. No gradient flows through it.
void assign_unless(Tensor condition, Tensor target, Tensor value, Where where = Where::current());

}  // namespace lockstep
