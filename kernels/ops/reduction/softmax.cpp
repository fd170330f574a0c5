#include <lockstep/kernels/ops/reduction/softmax.h>

namespace lockstep {

std::vector<TensorSpec> Softmax::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
  return {inputs[0]};
}

void Softmax::backward(Backward& pass) const {
  pass.add_gradient(0, record(SoftmaxBackward(is_log), {pass.output_gradient(), pass.output()})[0]);
}

std::vector<TensorSpec> SoftmaxBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0] == inputs[1], "dy and y, alike", inputs);
  return {inputs[0]};
}

std::vector<TensorSpec> ArgMax::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
  require(inputs[0].columns() <= INT32_MAX, "a last axis whose indices fit int32", inputs);
  Shape shape = inputs[0].shape;
  if (!shape.empty()) shape.pop_back();
  return {{DType::i32, shape}};
}

std::vector<TensorSpec> OneHot::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::i32, "one int32 tensor", inputs);
  require(classes > 0, fmt::format("at least one class, not {}", classes), inputs);
  Shape shape = inputs[0].shape;
  shape.push_back(classes);
  return {{DType::f32, shape}};
}

Tensor softmax(Tensor x, Where where) {
  return record(Softmax(/*is_log=*/false), {x}, where)[0];
}

Tensor log_softmax(Tensor x, Where where) {
  return record(Softmax(/*is_log=*/true), {x}, where)[0];
}

Tensor argmax(Tensor x, Where where) {
  return detach(record(ArgMax(), {x}, where)[0]);
}

Tensor one_hot(Tensor indices, int64_t classes, Where where) {
  return detach(record(OneHot(classes), {indices}, where)[0]);
}

}  // namespace lockstep
