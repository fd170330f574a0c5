#include <lockstep/core/autodiff.h>
#include <lockstep/kernels/scale.h>

namespace lockstep {

std::vector<TensorSpec> Scale::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype), "one floating-point tensor", inputs);
  return {inputs[0]};
}

void Scale::backward(Backward& pass) const {
  pass.add_gradient(0, scale(pass.output_gradient(), factor));
}

Tensor scale(Tensor x, float factor, Where where) {
  return record(Scale(factor), {x}, where)[0];
}

}  // namespace lockstep
