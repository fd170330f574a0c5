#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/cpu/parallel.h>
#include <lockstep/kernels/ops/norm/norm.h>

namespace lockstep {

std::vector<TensorSpec> Norm::infer(std::span<const TensorSpec> inputs) const {
  const size_t vectors = kind == NormKind::layer ? 2 : 1;
  require(inputs.size() == gain_index() + vectors && is_floating(inputs[0].dtype),
          "a floating-point tensor, a gain and, for layer norm, a bias", inputs);
  const TensorSpec& x = inputs[0];
  require(!adds_residual || inputs[1] == x, "a residual like its input", inputs);
  for (const TensorSpec& vector : inputs.subspan(gain_index())) {
    require(vector == TensorSpec{x.dtype, {x.columns()}}, "a gain and a bias like one row of its input",
            inputs);
  }
  std::vector<TensorSpec> outputs{x, {DType::f32, {x.rows(), 2}}};
  if (adds_residual) outputs.push_back(x);
  return outputs;
}

void Norm::backward(Backward& pass) const {
  const Tensor normalised = adds_residual ? pass.output(2) : pass.input(0);
  Tensor dx = adds_residual ? pass.output_gradient(2) : Tensor();
  if (const Tensor dy = pass.output_gradient(0)) {
    NormBackward op(kind);
    op.gain_offset = gain_offset;
    const auto gradients = record(op, {dy, normalised, pass.input(gain_index()), pass.output(1), dx});
    dx = gradients[0];
    pass.add_gradient(gain_index(), gradients[1]);
    if (kind == NormKind::layer) pass.add_gradient(gain_index() + 1, gradients[2]);
  }
  pass.add_gradient(0, dx);
  if (adds_residual) pass.add_gradient(1, dx);
}

Tensor Norm::remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  const Tensor bias = kind == NormKind::layer ? inputs.back() : Tensor();
  Norm plain = *this;
  plain.adds_residual = false;
  return record(plain, {adds_residual ? outputs[2] : inputs[0], inputs[gain_index()], bias})[0];
}

std::vector<TensorSpec> NormBackward::infer(std::span<const TensorSpec> inputs) const {
  require((inputs.size() == 4 || (inputs.size() == 5 && inputs[4] == inputs[0])) && inputs[0] == inputs[1],
          "dy, x, the gain, the statistics and an optional residual gradient", inputs);
  std::vector<TensorSpec> outputs{inputs[0]};
  outputs.resize(kind == NormKind::layer ? 3 : 2, {DType::f32, inputs[2].shape});
  if (sums_columns) outputs.push_back({DType::f32, inputs[2].shape});
  return outputs;
}

int64_t NormBackward::most_gpu_partials(const TensorSpec& dy) {
  constexpr int64_t kResidentColumns = int64_t{160} * 8192;
  return std::clamp<int64_t>(ceil_div(dy.rows(), 4), 1, ceil_div(kResidentColumns, dy.columns()));
}

size_t NormBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  const TensorSpec& dy = signature.inputs[0];
  if (target.kind == DeviceKind::cpu)
    return (sums_columns ? 3 : 2) *
           Scratch::bytes<float>(cpu::SumParts::of_rows(dy.rows()).count() * dy.columns());
  return (signature.outputs.size() - 1) * Scratch::bytes<float>(most_gpu_partials(dy) * dy.columns());
}

Tensor layer_norm(Tensor x, Tensor gain, Tensor bias, float epsilon, Where where) {
  return record(Norm(NormKind::layer, epsilon), {x, gain, bias}, where)[0];
}

Tensor rms_norm(Tensor x, Tensor gain, float epsilon, float gain_offset, Where where) {
  Norm op(NormKind::rms, epsilon);
  op.gain_offset = gain_offset;
  return record(op, {x, gain}, where)[0];
}

}  // namespace lockstep
