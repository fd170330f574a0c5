#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/update/update.h>

namespace lockstep {

TensorSpec update_state_spec() {
  return {DType::f32, {sizeof(UpdateState) / sizeof(float)}};
}

std::vector<TensorSpec> SumSquares::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 1 && inputs[0].dtype == DType::f32, "one fp32 tensor", inputs);
  return {{DType::f32, {1}}};
}

int64_t SumSquares::gpu_partials(int64_t elements) {
  return std::clamp<int64_t>(ceil_div(elements, 4096), 1, 1024);
}

size_t SumSquares::workspace_bytes(const Signature& signature, const Target& target) const {
  const int64_t elements = signature.inputs[0].elements();
  return target.kind == DeviceKind::cpu ? Scratch::bytes<double>(cpu::SumParts::of_elements(elements).count())
                                        : Scratch::bytes<float>(gpu_partials(elements));
}

std::vector<TensorSpec> DecideUpdate::infer(std::span<const TensorSpec> inputs) const {
  const TensorSpec scalar{DType::f32, {1}};
  require((inputs.size() == 3 || (inputs.size() == 4 && inputs[3] == inputs[0])) &&
              inputs[0] == TensorSpec{DType::f32, {2}} && inputs[1] == scalar && inputs[2] == scalar,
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

std::vector<TensorSpec> RoundStochastically::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 2 && inputs[0].dtype == DType::f32 && inputs[0].elements() % kGroup == 0 &&
              first % kGroup == 0 && inputs[1] == TensorSpec{DType::i32, {1}},
          "whole groups in fp32, and the step", inputs);
  return {{DType::bf16, inputs[0].shape}};
}

}  // namespace lockstep
