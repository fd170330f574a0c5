#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

namespace lockstep {

std::string_view Activation::name() const {
  // In the order of ActivationKind.
  constexpr std::string_view kNames[] = {"gelu",       "gelu",    "relu", "silu",
                                         "leaky_relu", "sigmoid", "tanh", "mish"};
  return kNames[static_cast<size_t>(kind)];
}

std::vector<TensorSpec> Activation::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
  return {inputs[0]};
}

void Activation::backward(Backward& pass) const {
  pass.add_gradient(0, record(ActivationBackward(kind, leak), {pass.output_gradient(), pass.input(0)})[0]);
}

Tensor Activation::remake(std::span<const Tensor> inputs, std::span<const Tensor> /*outputs*/) const {
  return record(*this, {inputs[0]})[0];
}

std::vector<TensorSpec> ActivationBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0] == inputs[1], "dy and x, alike", inputs);
  if (!sums_columns) return {inputs[0]};
  return {inputs[0], {DType::f32, {inputs[0].columns()}}};
}

size_t ActivationBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  return sums_columns ? ColumnSum().workspace_bytes(signature, target) : 0;
}

std::vector<TensorSpec> SwiGlu::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype) && inputs[0].columns() % 2 == 0,
          "one floating-point tensor whose last size is even", inputs);
  return {inputs[0].with_columns(inputs[0].columns() / 2)};
}

std::optional<ShardingRule> SwiGlu::sharding(const Signature& signature) const {
  ShardingRule rule = ShardingRule::along(signature, {});
  const int64_t half = signature.outputs[0].columns();
  rule.cut = {rule.output.back(), {{0, 0, half}, {0, half, half}}, /*combines=*/true};
  return rule;
}

void SwiGlu::backward(Backward& pass) const {
  pass.add_gradient(0, record(SwiGluBackward(kind), {pass.output_gradient(), pass.input(0)})[0]);
}

Tensor SwiGlu::remake(std::span<const Tensor> inputs, std::span<const Tensor> /*outputs*/) const {
  return glu(inputs[0], kind);
}

std::vector<TensorSpec> SwiGluBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].with_columns(2 * inputs[0].columns()) == inputs[1],
          "dy and an x twice as wide", inputs);
  return {inputs[1]};
}

Tensor activate(Tensor x, ActivationKind kind, Where where) {
  return record(Activation(kind), {x}, where)[0];
}

Tensor leaky_relu(Tensor x, double slope, Where where) {
  return record(Activation(ActivationKind::leaky_relu, static_cast<float>(slope)), {x}, where)[0];
}

Tensor relu(Tensor x, Where where) {
  return activate(x, ActivationKind::relu, where);
}

Tensor sigmoid(Tensor x, Where where) {
  return activate(x, ActivationKind::sigmoid, where);
}

Tensor tanh(Tensor x, Where where) {
  return activate(x, ActivationKind::tanh, where);
}

Tensor silu(Tensor x, Where where) {
  return activate(x, ActivationKind::silu, where);
}

Tensor mish(Tensor x, Where where) {
  return activate(x, ActivationKind::mish, where);
}

Tensor gelu(Tensor x, Where where) {
  return activate(x, ActivationKind::gelu_erf, where);
}

Tensor gelu_tanh(Tensor x, Where where) {
  return activate(x, ActivationKind::gelu_tanh, where);
}

Tensor glu(Tensor gate_and_up, ActivationKind kind, Where where) {
  return record(SwiGlu(kind), {gate_and_up}, where)[0];
}

Tensor swiglu(Tensor gate_and_up, Where where) {
  return glu(gate_and_up, ActivationKind::silu, where);
}

}  // namespace lockstep
