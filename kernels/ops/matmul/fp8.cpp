#include <lockstep/kernels/ops/elementwise/activation.h>
#include <lockstep/kernels/ops/matmul/fp8.h>

namespace lockstep {

bool ToFp8::can_take_over(const Op& maker) {
  return dynamic_cast<const Activation*>(&maker) != nullptr ||
         dynamic_cast<const SwiGlu*>(&maker) != nullptr ||
         dynamic_cast<const SwiGluBackward*>(&maker) != nullptr;
}

TensorSpec ToFp8::source(std::span<const TensorSpec> inputs) const {
  return maker ? maker->infer(inputs)[0] : inputs[0];
}

std::vector<TensorSpec> ToFp8::infer(std::span<const TensorSpec> inputs) const {
  const TensorSpec x = source(inputs);
  require(
      x.dtype == DType::bf16 && x.columns() % kFp8Alignment == 0 && inputs[0].columns() % kFp8Alignment == 0,
      "bf16 rows whose length is a multiple of 16", inputs);
  std::vector<TensorSpec> outputs{{DType::f32, {1}}};
  if (by_rows) outputs.push_back({dtype, {x.rows(), x.columns()}});
  if (transposed) outputs.push_back({dtype, {x.columns(), round_up(x.rows(), kFp8Alignment)}});
  return outputs;
}

size_t ToFp8::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda) return Scratch::bytes<float>(kGpuPartials);
  return Scratch::bytes<uint16_t>(target.threads) +
         (maker ? Scratch::bytes<uint16_t>(source(signature.inputs).elements()) : 0);
}

Signature ScaledMatMul::widened(Signature signature) {
  signature.inputs.erase(signature.inputs.begin() + 2, signature.inputs.begin() + 4);
  signature.inputs[0].dtype = signature.inputs[1].dtype = DType::bf16;
  return signature;
}

std::vector<TensorSpec> ScaledMatMul::infer(std::span<const TensorSpec> inputs) const {
  require((inputs.size() == 4 || inputs.size() == 5) &&
              info_of(inputs[0].dtype).kind == DTypeInfo::Kind::fp8 && inputs[1].dtype == DType::e4m3 &&
              inputs[1].rows() % kFp8Alignment == 0 && inputs[1].columns() % kFp8Alignment == 0,
          "two FP8 matrices, the second of sides that are multiples of 16, their scales and an optional bias",
          inputs);
  return plain.infer(widened({{inputs.begin(), inputs.end()}}).inputs);
}

size_t ScaledMatMul::workspace_bytes(const Signature& signature, const Target& target) const {
  const size_t of_product = plain.workspace_bytes(widened(signature), target);
  if (target.kind == DeviceKind::cuda) return of_product;
  return Scratch::bytes<uint16_t>(signature.inputs[0].elements()) +
         Scratch::bytes<uint16_t>(signature.inputs[1].elements()) + of_product;
}

}  // namespace lockstep
