#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/attention/head_norm.h>

namespace lockstep {

std::vector<TensorSpec> HeadNorm::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 3 && is_floating(inputs[0].dtype) && inputs[0].columns() == layout.packed_width(),
          "packed queries, keys and values, and two gains", inputs);
  require(layout.heads > 0 && layout.kv_heads > 0 && layout.head_dim > 0 && layout.head_dim <= kMaxHeadDim,
          fmt::format("query heads and key heads of 1 to {} elements", kMaxHeadDim), inputs);
  const TensorSpec gain{inputs[0].dtype, {layout.head_dim}};
  require(inputs[1] == gain && inputs[2] == gain, "gains like one head", inputs);
  return {inputs[0]};
}

void HeadNorm::backward(Backward& pass) const {
  const auto gradients = record(HeadNormBackward(layout, epsilon, gain_offset),
                                {pass.output_gradient(), pass.input(0), pass.input(1), pass.input(2)});
  for (size_t input = 0; input < gradients.size(); ++input) pass.add_gradient(input, gradients[input]);
}

std::vector<TensorSpec> HeadNormBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 4 && inputs[0] == inputs[1], "dy, qkv and two gains", inputs);
  const TensorSpec gain_gradient{DType::f32, {layout.head_dim}};
  return {HeadNorm(layout, epsilon).infer(inputs.subspan(1))[0], gain_gradient, gain_gradient};
}

int64_t HeadNormBackward::gpu_partials(int64_t tokens) {
  return std::clamp<int64_t>(ceil_div(tokens, 2), 1, 1024);
}

size_t HeadNormBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  const int64_t tokens = signature.inputs[0].rows();
  const int64_t parts =
      target.kind == DeviceKind::cpu ? cpu::SumParts::of_rows(tokens).count() : gpu_partials(tokens);
  return 2 * Scratch::bytes<float>(parts * signature.outputs[1].elements());
}

Tensor normalise_heads(Tensor qkv, Tensor query_gain, Tensor key_gain, HeadLayout layout, float epsilon,
                       float gain_offset, Where where) {
  return record(HeadNorm(layout, epsilon, gain_offset), {qkv, query_gain, key_gain}, where)[0];
}

}  // namespace lockstep
