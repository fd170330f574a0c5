#include <algorithm>

#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/reduction/reduction.h>

namespace lockstep {
namespace {

TensorSpec reduced_spec(Tensor x, const std::vector<int>& axes, std::string_view op, Where where) {
  TensorSpec result{floating(x.dtype()), x.shape()};
  std::vector<bool> is_named(result.shape.size());
  for (const int axis : axes) {
    const size_t index = axis_index(x, axis, op, where);
    if (is_named[index]) {
      refuse_call(x.graph(), op, fmt::format("axis {} of {} is named twice", index, to_string(x.spec())),
                  where);
    }
    is_named[index] = true;
    result.shape[index] = 1;
  }
  return result;
}

}  // namespace

std::string_view Reduce::name() const {
  if (kind == Kind::max) return "max";
  return divisor > 1 ? "mean" : "sum";
}

std::vector<TensorSpec> Reduce::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && common_shape(inputs[0].shape, result.shape) == inputs[0].shape &&
              is_floating(result.dtype),
          "one tensor that its floating-point result broadcasts to", inputs);
  require(inputs[0].shape.size() <= kMostAxes, fmt::format("at most {} axes", kMostAxes), inputs);
  return {result};
}

std::optional<ShardingRule> Reduce::sharding(const Signature& signature) const {
  const Shape& x = signature.inputs[0].shape;
  const size_t dropped = x.size() - result.shape.size();
  ShardingRule rule = ShardingRule::along(signature, axes);
  for (size_t axis = 0; axis < x.size(); ++axis) {
    if (axis < dropped || result.shape[axis - dropped] != x[axis])
      rule.inputs[0][axis] = ShardingRule::kMixed;
  }
  rule.output.assign(rule.inputs[0].begin() + narrow<ptrdiff_t>(dropped), rule.inputs[0].end());
  return rule;
}

void Reduce::backward(Backward& pass) const {
  const Tensor x = pass.input(0);
  const Tensor dy = pass.output_gradient();
  const DType dtype = pass.gradient_dtype(0);
  if (kind == Kind::sum) {
    pass.add_gradient(0, elementwise(Formula::divide, {dy, divisor}, dtype, x.shape()));
    return;
  }
  const Tensor is_largest = equal(x, pass.output());
  const Tensor ties = sum_to(is_largest, {DType::f32, result.shape});
  pass.add_gradient(0, elementwise(Formula::multiply, {is_largest, dy / ties}, dtype));
}

size_t Reduce::workspace_bytes(const Signature& signature, const Target& target) const {
  const int64_t partials = ReductionPlan(signature.inputs[0].shape, result.shape, target.kind).partials();
  return target.kind == DeviceKind::cpu ? Scratch::bytes<double>(partials) : Scratch::bytes<float>(partials);
}

ReductionPlan::ReductionPlan(const Shape& x, const Shape& result, DeviceKind device)
    : outputs(element_count(result)), terms(element_count(x) / outputs) {
  Shape kept_sizes(x.size() - result.size(), 1);
  kept_sizes.insert(kept_sizes.end(), result.begin(), result.end());
  Shape reduced_sizes = x;
  for (size_t axis = 0; axis < x.size(); ++axis) reduced_sizes[axis] /= kept_sizes[axis];
  kept = Walk(kept_sizes, strides_of(x));
  reduced = Walk(reduced_sizes, strides_of(x));

  const bool on_cpu = device == DeviceKind::cpu;
  is_along_terms = reduced.step() == 1 && terms >= (on_cpu ? 8 : 32);
  // Outputs times parts that keep the device busy, and the terms that make a part worth having.
  const int64_t enough = is_along_terms ? (on_cpu ? 128 : 1024) : (on_cpu ? 1 << 16 : 1 << 18);
  const int64_t shortest = is_along_terms ? 8192 : (on_cpu ? 256 : 32);
  parts = std::clamp<int64_t>(terms / shortest, 1, ceil_div(enough, outputs));
  if (on_cpu) parts = std::min<int64_t>(parts, 128);
}

Tensor sum_to(Tensor x, const TensorSpec& result, float divisor, Where where) {
  if (x.spec().elements() != result.elements()) {
    return record(Reduce(Reduce::Kind::sum, result, divisor), {x}, where)[0];
  }
  x = reshape(x, result.shape, where);
  return divisor == 1 ? x : elementwise(Formula::divide, {x, divisor}, result.dtype, {}, where);
}

Tensor sum(Tensor x, const std::vector<int>& axes, Where where) {
  return record(Reduce(Reduce::Kind::sum, reduced_spec(x, axes, "sum", where), 1, axes), {x}, where)[0];
}

Tensor mean(Tensor x, const std::vector<int>& axes, Where where) {
  const TensorSpec result = reduced_spec(x, axes, "mean", where);
  const int64_t terms = x.spec().elements() / result.elements();
  return record(Reduce(Reduce::Kind::sum, result, static_cast<float>(terms), axes), {x}, where)[0];
}

Tensor max(Tensor x, const std::vector<int>& axes, Where where) {
  return record(Reduce(Reduce::Kind::max, reduced_spec(x, axes, "max", where), 1, axes), {x}, where)[0];
}

}  // namespace lockstep
