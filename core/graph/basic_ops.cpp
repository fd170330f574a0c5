#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>

namespace lockstep {

std::vector<TensorSpec> Add::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0] == inputs[1] && is_floating(inputs[0].dtype),
          "two floating-point tensors of one type and shape", inputs);
  return {inputs[0]};
}

void Add::backward(Backward& pass) const {
  pass.add_gradient(0, pass.output_gradient());
  pass.add_gradient(1, pass.output_gradient());
}

std::vector<TensorSpec> Cast::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && is_floating(inputs[0].dtype) && is_floating(dtype),
          "one floating-point tensor", inputs);
  return {{dtype, inputs[0].shape}};
}

void Cast::backward(Backward& pass) const {
  pass.add_gradient(0, pass.output_gradient());
}

std::vector<TensorSpec> Zeros::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.empty() && is_floating(spec.dtype), "no inputs, and a floating-point result", inputs);
  return {spec};
}

void copy_into(Tensor to, Tensor from, Write write, Where where) {
  record_into({to}, write, Cast(to.dtype()), {from}, where);
}

void fill_with_zeros(Tensor x, Where where) {
  record_into({x}, Write::replace, Zeros(x.spec()), {}, where);
}

}  // namespace lockstep
