#include <lockstep/kernels/ops/recurrent/scan_memory.h>

namespace lockstep {
namespace {

/// Of products that have a chunk's tokens on one side, and on the other two: keys and values, or tokens and
/// keys, or tokens and values.
double scan_flops(const ScanOptions& options, const TensorSpec& qkv, int of_state, int by_key, int by_value) {
  const int each = of_state * options.key_dim * options.value_dim +
                   ScanMemory::kChunk * (by_key * options.key_dim + by_value * options.value_dim);
  return 2.0 * each * options.heads * static_cast<double>(qkv.rows());
}

}  // namespace

ScanMemory::ScanMemory(const ScanOptions& options, const TensorSpec& qkv, bool is_backward,
                       const Target& target)
    : is_backward(is_backward),
      length(narrow<int>(qkv.shape[1])),
      chunks(ceil_div(length, kChunk)),
      lanes(narrow<int>(qkv.shape[0] * options.heads)) {
  const bool is_on_gpu = target.kind == DeviceKind::cuda;
  keys = round_up(options.key_dim, is_on_gpu ? 64 : 32);
  values = round_up(options.value_dim, is_on_gpu ? 64 : 32);
  const int longest = std::max({keys, values, kChunk});
  transposed_floats = is_on_gpu ? 0 : longest * (longest + 16);
  teams = is_on_gpu ? narrow<int>(std::min<int64_t>(int64_t{lanes} * chunks, kGpuTeams)) : target.threads;
  held_lanes = is_on_gpu ? lanes : teams;
  records = is_on_gpu || is_backward ? chunks + 1 : 2;
}

std::vector<TensorSpec> Scan::infer(std::span<const TensorSpec> inputs) const {
  require(std::min({options.heads, options.key_heads, options.key_dim, options.value_dim}) > 0 &&
              options.heads % options.key_heads == 0 &&
              std::max(options.key_dim, options.value_dim) <= ScanOptions::kLargestHead,
          fmt::format("heads in equal groups, of at most {} elements", ScanOptions::kLargestHead), inputs);
  require(inputs.size() >= 3 && is_floating(inputs[0].dtype) && inputs[0].shape.size() == 3 &&
              inputs[0].columns() == options.width(),
          "floating-point queries, keys and values [batch, length, width]", inputs);
  const Shape& shape = inputs[0].shape;
  require(inputs[1] == TensorSpec{DType::f32, {shape[0], shape[1], options.heads}} && inputs[2] == inputs[1],
          "an fp32 g and beta for each token and head", inputs);
  require(
      inputs.size() == 3 || (inputs.size() == 4 && inputs[3] == TensorSpec{DType::i32, {shape[0], shape[1]}}),
      "at most int32 [batch, length] positions besides", inputs);
  return {inputs[0].with_columns(int64_t{options.heads} * options.value_dim)};
}

void Scan::backward(Backward& pass) const {
  const std::vector<Tensor> gradients =
      record(ScanBackward(options), {pass.input(0), pass.input(1), pass.input(2), pass.output_gradient(),
                                     pass.input_count() > 3 ? pass.input(3) : Tensor()});
  for (size_t i = 0; i < gradients.size(); ++i) pass.add_gradient(i, gradients[i]);
}

size_t Scan::workspace_bytes(const Signature& signature, const Target& target) const {
  return Scratch::bytes<float>(
      ScanMemory(options, signature.inputs[0], /*is_backward=*/false, target).floats());
}

double Scan::flops(const Signature& signature) const {
  return scan_flops(options, signature.inputs[0], options.is_delta ? 3 : 2, options.is_delta ? 2 : 1,
                    options.is_delta ? 2 : 1);
}

std::vector<TensorSpec> ScanBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() >= 4 && Scan(options).infer(inputs.first(3))[0] == inputs[3],
          "qkv, g, beta and the result's gradient", inputs);
  return {inputs[0], inputs[1], inputs[2]};
}

size_t ScanBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  return Scratch::bytes<float>(
      ScanMemory(options, signature.inputs[0], /*is_backward=*/true, target).floats());
}

double ScanBackward::flops(const Signature& signature) const {
  return 2 * Scan(options).flops(signature);
}

std::vector<TensorSpec> CachedScan::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == 5 && inputs[0].dtype == DType::f32 && inputs[3] == inputs[4],
          "fp32 qkv, g and beta, with their slots and positions", inputs);
  return {Scan(options).infer(inputs.first(4))[0], state_spec()};
}

}  // namespace lockstep
