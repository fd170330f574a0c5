#include <algorithm>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/reduction/reduction.h>
#include <lockstep/kernels/ops/shape/walk.h>

namespace lockstep {
namespace {

struct ElementwiseCall {
  ElementwiseCall(Formula formula, const std::vector<Operand>& operands, DType dtype,
                  const Shape& least_shape)
      : op(formula, dtype, least_shape) {
    TensorSpec result{dtype, least_shape};
    for (const Operand& operand : operands) {
      if (!operand.tensor) continue;
      inputs.push_back(operand.tensor);
      // Shapes that do not fit are left for the shape rule to refuse.
      result.shape = common_shape(result.shape, operand.tensor.shape()).value_or(result.shape);
    }
    op.slots.reserve(operands.size());
    for (const Operand& operand : operands) {
      op.slots.push_back(operand.tensor ? Elementwise::Slot{.is_like_result = operand.tensor.spec() == result}
                                        : Elementwise::Slot{.number = static_cast<float>(operand.number)});
    }
  }

  Elementwise op;
  std::vector<Tensor> inputs;
};

DType promoted_type(const Operand& a, const Operand& b) {
  if (!a.tensor && !b.tensor) {
    fail(Category::config, "arithmetic takes at least one tensor, but got the numbers {} and {}, at {}:{}",
         a.number, b.number, b.where.file_name(), b.where.line());
  }
  if (a.tensor && b.tensor && a.tensor.dtype() != b.tensor.dtype()) return DType::f32;
  return floating((a.tensor ? a : b).tensor.dtype());
}

Tensor of_two(Formula formula, const Operand& a, const Operand& b) {
  return elementwise(formula, {a, b}, promoted_type(a, b), {}, b.where);
}

Tensor of_one(Formula formula, Tensor x, Where where) {
  return elementwise(formula, {x}, floating(x.dtype()), {}, where);
}

/// The gradient by operand `slot`, in the result's shape.
Tensor gradient_term(Formula formula, const std::vector<Operand>& x, size_t slot, Tensor dy, DType dtype) {
  const auto term = [&](Formula of, const std::vector<Operand>& operands) {
    return elementwise(of, operands, dtype);
  };
  switch (formula) {
    case Formula::multiply:
      return term(Formula::multiply, {dy, x[1 - slot]});
    case Formula::divide:
      return slot == 0 ? term(Formula::divide, {dy, x[1]})
                       : term(Formula::divisor_gradient, {dy, x[0], x[1]});
    case Formula::maximum:
      return term(Formula::maximum_gradient, {dy, x[slot], x[1 - slot]});
    case Formula::minimum:
      return term(Formula::maximum_gradient, {dy, x[1 - slot], x[slot]});
    case Formula::if_else:
      return slot == 1 ? term(Formula::if_else, {x[0], dy, 0}) : term(Formula::if_else, {x[0], 0, dy});
    case Formula::abs:
      return term(Formula::abs_gradient, {dy, x[0]});
    case Formula::sign:
      return term(Formula::if_else, {0, dy, 0});
    case Formula::sqrt:
      return term(Formula::sqrt_gradient, {dy, x[0]});
    case Formula::exp:
    case Formula::expm1:
      return term(Formula::exp_gradient, {dy, x[0]});
    case Formula::log:
      return term(Formula::divide, {dy, x[0]});
    case Formula::softplus:
      return term(Formula::softplus_gradient, {dy, x[0]});
    default:
      return {};
  }
}

}  // namespace

std::string_view Elementwise::name() const {
  // In the order of Formula. A gradient goes by its op's name, to which messages add "(backward)".
  constexpr std::string_view kNames[] = {"cast",    "add",     "subtract", "multiply", "divide",   "maximum",
                                         "minimum", "greater", "equal",    "if_else",  "abs",      "sign",
                                         "sqrt",    "exp",     "expm1",    "log",      "softplus", "divide",
                                         "maximum", "abs",     "sqrt",     "exp",      "softplus"};
  static_assert(std::size(kNames) == kFormulaCount);
  return kNames[static_cast<size_t>(formula)];
}

std::vector<TensorSpec> Elementwise::infer(std::span<const TensorSpec> inputs) const {
  require(is_floating(dtype), "a floating-point type for its result", inputs);
  std::optional<Shape> shape = least_shape;
  for (const TensorSpec& input : inputs) {
    shape = common_shape(*shape, input.shape);
    require(shape.has_value(), "shapes that broadcast together", inputs);
  }
  require(shape->size() <= kMostAxes, fmt::format("at most {} axes", kMostAxes), inputs);
  return {{dtype, *shape}};
}

void Elementwise::backward(Backward& pass) const {
  std::vector<Operand> operands;
  operands.reserve(slots.size());
  size_t inputs = 0;
  for (const Slot& slot : slots) {
    operands.push_back(slot.number ? Operand(*slot.number) : Operand(pass.input(inputs++)));
  }

  const Tensor dy = pass.output_gradient();
  for (size_t slot = 0, next_input = 0; slot < slots.size(); ++slot) {
    if (slots[slot].number) continue;
    const size_t input = next_input++;
    const bool is_condition = formula == Formula::if_else && slot == 0;
    if (is_condition || !pass.needs_gradient(input)) continue;
    const TensorSpec gradient{pass.gradient_dtype(input), pass.input(input).shape()};
    if (formula == Formula::add || formula == Formula::subtract) {
      const float divisor = formula == Formula::subtract && slot == 1 ? -1 : 1;
      pass.add_gradient(input, sum_to(dy, gradient, divisor));
      continue;
    }
    // Terms that are yet to be summed are not rounded.
    const DType term_type = gradient.elements() == dy.spec().elements() ? gradient.dtype : DType::f32;
    const Tensor term = gradient_term(formula, operands, slot, dy, term_type);
    if (!term) Op::backward(pass);
    pass.add_gradient(input, sum_to(term, gradient));
  }
}

bool Elementwise::can_overwrite(size_t /*output*/, size_t input) const {
  for (const Slot& slot : slots) {
    if (!slot.number && input-- == 0) return slot.is_like_result;
  }
  return false;
}

std::optional<ShardingRule> Elementwise::sharding(const Signature& signature) const {
  ShardingRule rule = ShardingRule::elementwise(signature);
  // A quotient or a logarithm would make NaNs of them.
  const bool is_safe =
      formula == Formula::add || formula == Formula::subtract || formula == Formula::multiply;
  const bool is_plain =
      std::ranges::all_of(slots, [](const Slot& slot) { return slot.number || slot.is_like_result; });
  rule.takes_zero_rows = is_safe && is_plain && least_shape.empty();
  return rule;
}

Tensor elementwise(Formula formula, const std::vector<Operand>& operands, DType dtype,
                   const Shape& least_shape, Where where) {
  const ElementwiseCall call(formula, operands, dtype, least_shape);
  return record(call.op, call.inputs, where)[0];
}

void assign_unless(Tensor condition, Tensor target, Tensor value, Where where) {
  const ElementwiseCall call(Formula::if_else, {detach(condition), detach(target), detach(value)},
                             target.dtype(), {});
  record_into({target}, Write::replace, call.op, call.inputs, where);
}

Tensor operator+(const Operand& a, const Operand& b) {
  if (a.tensor && b.tensor && a.tensor.spec() == b.tensor.spec() && is_floating(a.tensor.dtype())) {
    return record(Add(), {a.tensor, b.tensor}, b.where)[0];
  }
  return of_two(Formula::add, a, b);
}

Tensor operator-(const Operand& a, const Operand& b) {
  return of_two(Formula::subtract, a, b);
}

Tensor operator*(const Operand& a, const Operand& b) {
  return of_two(Formula::multiply, a, b);
}

Tensor operator/(const Operand& a, const Operand& b) {
  return of_two(Formula::divide, a, b);
}

Tensor operator-(const Operand& x) {
  return of_two(Formula::multiply, -1, x);
}

Tensor maximum(const Operand& a, const Operand& b) {
  return of_two(Formula::maximum, a, b);
}

Tensor minimum(const Operand& a, const Operand& b) {
  return of_two(Formula::minimum, a, b);
}

Tensor greater(const Operand& a, const Operand& b) {
  return detach(of_two(Formula::greater, a, b));
}

Tensor equal(const Operand& a, const Operand& b) {
  return detach(of_two(Formula::equal, a, b));
}

Tensor if_else(Tensor condition, const Operand& a, const Operand& b) {
  const DType dtype = a.tensor || b.tensor ? promoted_type(a, b) : floating(condition.dtype());
  return elementwise(Formula::if_else, {condition, a, b}, dtype, {}, b.where);
}

Tensor abs(Tensor x, Where where) {
  return of_one(Formula::abs, x, where);
}

Tensor sign(Tensor x, Where where) {
  return of_one(Formula::sign, x, where);
}

Tensor sqrt(Tensor x, Where where) {
  return of_one(Formula::sqrt, x, where);
}

Tensor exp(Tensor x, Where where) {
  return of_one(Formula::exp, x, where);
}

Tensor expm1(Tensor x, Where where) {
  return of_one(Formula::expm1, x, where);
}

Tensor log(Tensor x, Where where) {
  return of_one(Formula::log, x, where);
}

Tensor softplus(Tensor x, Where where) {
  return of_one(Formula::softplus, x, where);
}

Tensor cast(Tensor x, DType dtype, Where where) {
  if (x.dtype() == dtype) return x;
  if (!is_floating(dtype)) refuse_call(x.graph(), "cast", "the new type must be floating-point", where);
  if (is_floating(x.dtype())) return record(Cast(dtype), {x}, where)[0];
  return detach(elementwise(Formula::copy, {x}, dtype, {}, where));
}

}  // namespace lockstep
