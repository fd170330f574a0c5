#include <lockstep/kernels/ops/update/update.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep {

TensorSpec update_state_spec() {
  return {DType::f32, {sizeof(UpdateState) / sizeof(float)}};
}

std::vector<TensorSpec> SumSquares::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::f32, "one fp32 tensor", inputs);
  return {{DType::f32, {1}}};
}

size_t SumSquares::workspace_bytes(const Signature& signature, const Target& target) const {
  return workspace_on(target, *this, signature);
}

std::vector<TensorSpec> DecideUpdate::infer(std::span<const TensorSpec> inputs) const {
  const TensorSpec scalar{DType::f32, {1}};
  require(inputs.size() == 3 && inputs[0] == TensorSpec{DType::f32, {2}} && inputs[1] == scalar &&
              inputs[2] == scalar,
          "the totals, the sum of squares and the learning rate", inputs);
  return {update_state_spec()};
}

std::vector<TensorSpec> AdamW::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].dtype == DType::f32 && inputs[1] == update_state_spec(),
          "an fp32 gradient and the update state", inputs);
  std::vector<TensorSpec> outputs(3, inputs[0]);
  if (working != DType::f32) outputs.push_back({working, inputs[0].shape});
  return outputs;
}

}  // namespace lockstep
