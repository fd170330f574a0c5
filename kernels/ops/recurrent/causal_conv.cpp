#include <lockstep/kernels/ops/recurrent/causal_conv.h>

namespace lockstep {

std::vector<TensorSpec> CausalConv::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() >= 2 && is_floating(inputs[0].dtype) && inputs[0].shape.size() == 3 &&
              inputs[1] == TensorSpec{DType::f32, {kConvTaps + 1, inputs[0].columns()}},
          "a floating-point [batch, length, channels], and fp32 taps with a bias", inputs);
  const Shape& shape = inputs[0].shape;
  require(
      inputs.size() == 2 || (inputs.size() == 3 && inputs[2] == TensorSpec{DType::i32, {shape[0], shape[1]}}),
      "at most int32 [batch, length] positions besides", inputs);
  return {inputs[0]};
}

void CausalConv::backward(Backward& pass) const {
  const std::vector<Tensor> gradients =
      record(CausalConvBackward(), {pass.input(0), pass.input(1), pass.output_gradient(),
                                    pass.input_count() > 2 ? pass.input(2) : Tensor()});
  pass.add_gradient(0, gradients[0]);
  pass.add_gradient(1, gradients[1]);
}

Tensor CausalConv::remake(std::span<const Tensor> inputs, std::span<const Tensor> /*outputs*/) const {
  return record(*this, {inputs.begin(), inputs.end()})[0];
}

std::vector<TensorSpec> CausalConvBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() >= 3 && CausalConv().infer(inputs.first(2))[0] == inputs[2], "x, its taps and dy",
          inputs);
  return {inputs[0], inputs[1]};
}

// The gradient before the activation, and the parts' sums.
size_t CausalConvBackward::workspace_bytes(const Signature& signature, const Target& /*target*/) const {
  return Scratch::bytes<float>(signature.inputs[0].elements()) +
         Scratch::bytes<float>(parts(signature.inputs[0].rows()) * signature.inputs[1].elements());
}

std::vector<TensorSpec> CachedCausalConv::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 4 && inputs[0].dtype == DType::f32 && inputs[2] == inputs[3],
          "fp32 x and taps, with the slots and positions", inputs);
  return {CausalConv().infer(inputs.first(3))[0], state_spec(inputs[0].columns())};
}

}  // namespace lockstep
