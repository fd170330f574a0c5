#include <algorithm>

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/cpu/attention/blocks.h>
#include <lockstep/kernels/cuda/attention/route.h>
#include <lockstep/kernels/ops/attention/attention.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>

namespace lockstep {
namespace {

// Of one product, such as queries by keys, over all the scores, or over their causal half less the corner
// that is beyond the window. Documents and padding are not known until the op runs.
double product_flops(const AttentionOptions& options, const TensorSpec& qkv) {
  const int64_t length = options.packing.active()
                             ? std::clamp<int64_t>(options.packing.typical_length, 1, qkv.shape[1])
                             : qkv.shape[1];
  const int64_t corner = options.window > 0 ? std::max<int64_t>(length - options.window, 0) : 0;
  const int64_t twice_the_scores =
      options.bidirectional ? 2 * length * length : length * length - corner * corner;
  return static_cast<double>(qkv.rows()) / static_cast<double>(length) *
         static_cast<double>(twice_the_scores) * options.layout.heads * options.layout.head_dim;
}

// Whether the inputs after the first `always` are the counters, positions, lengths and packed rows that the
// options call for.
bool has_optional_inputs(const AttentionOptions& options, std::span<const TensorSpec> inputs, size_t always) {
  if (inputs.size() < always || inputs[0].shape.size() != 3) return false;
  std::vector<TensorSpec> wanted;
  if (options.dropout.active()) wanted.push_back(dropout_counters_spec());
  if (options.in_documents) wanted.push_back({DType::i32, {inputs[0].shape[0], inputs[0].shape[1]}});
  if (options.padded) wanted.push_back({DType::i32, {inputs[0].shape[0]}});
  if (options.packing.active()) {
    if (inputs[0].shape[0] != 1 || options.padded || !PackedRow::is_table(inputs.back())) return false;
    wanted.push_back(inputs.back());
  }
  return std::ranges::equal(inputs.subspan(always), wanted);
}

}  // namespace

std::vector<TensorSpec> Attention::infer(std::span<const TensorSpec> inputs) const {
  const auto [heads, kv_heads, head_dim] = options.layout;
  require(kv_heads > 0 && heads % kv_heads == 0, "query heads in equal groups for the key/value heads",
          inputs);
  require(head_dim > 0 && head_dim <= kMaxHeadDim, fmt::format("heads of at most {} elements", kMaxHeadDim),
          inputs);
  require(options.window >= 0, "a window of at least one key, or 0 for none", inputs);
  require(!options.bidirectional || (options.window == 0 && !options.in_documents),
          "neither a window nor documents if it is bidirectional", inputs);
  require(options.bidirectional || !options.padded, "lengths only if it is bidirectional", inputs);
  require(!inputs.empty(), "packed queries, keys and values", inputs);
  const TensorSpec& qkv = inputs[0];
  require(is_floating(qkv.dtype) && qkv.shape.size() == 3 && qkv.columns() == options.layout.packed_width(),
          "a floating-point [batch, length, (heads + 2 kv_heads) head_dim]", inputs);
  require(has_optional_inputs(options, inputs, 1),
          "qkv, then its counters with dropout, then int32 [batch, length] positions with documents "
          "or int32 [batch] lengths with padding, then int32 [rows, 3] for one packed row",
          inputs);
  return {qkv.with_columns(int64_t{heads} * head_dim), {DType::f32, {qkv.shape[0], heads, qkv.shape[1]}}};
}

ShardingRule attention_sharding(const Signature& signature, int64_t key_width, bool knows_borders) {
  ShardingRule rule = ShardingRule::along(signature, {knows_borders ? 0 : 1});
  rule.inputs.resize(1);
  const int64_t queries = signature.outputs[0].columns();
  rule.cut = {rule.output.back(),
              {{0, 0, queries}, {0, queries, key_width}, {0, queries + key_width, key_width}},
              /*combines=*/true};
  return rule;
}

std::optional<ShardingRule> Attention::sharding(const Signature& signature) const {
  const int64_t key_width = int64_t{options.layout.kv_heads} * options.layout.head_dim;
  ShardingRule rule = attention_sharding(signature, key_width, options.packing.active());
  rule.numbers_samples = options.dropout.active() && !options.packing.active();
  return rule;
}

void Attention::backward(Backward& pass) const {
  std::vector inputs{pass.input(0), pass.output(0), pass.output(1), pass.output_gradient()};
  for (size_t i = 1; i < pass.input_count(); ++i) inputs.push_back(pass.input(i));
  pass.add_gradient(0, record(AttentionBackward(options), inputs)[0]);
}

size_t Attention::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda)
    return cuda::cudnn_workspace_bytes({options, signature, target.compute_capability},
                                       cuda::Direction::forward);
  const cpu::AttentionTiling tiling(options, signature.inputs);
  return cpu::AttentionRows::scratch_bytes(tiling) +
         Scratch::bytes<float>(target.threads * tiling.forward_floats());
}

double Attention::flops(const Signature& signature) const {
  return 2 * product_flops(options, signature.inputs[0]);
}

std::vector<TensorSpec> AttentionBackward::infer(std::span<const TensorSpec> inputs) const {
  require(
      has_optional_inputs(options, inputs, 4) && inputs[1] == inputs[3],
      "qkv, out, lse and dout, then its counters with dropout, then positions or lengths, then packed rows",
      inputs);
  return {inputs[0]};
}

size_t AttentionBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda) {
    const cuda::AttentionProblem problem(options, signature, target.compute_capability);
    return std::max(cuda::cudnn_workspace_bytes(problem, cuda::Direction::backward),
                    Scratch::bytes<float>(problem.queries()));
  }
  const cpu::AttentionTiling tiling(options, signature.inputs);
  return cpu::AttentionRows::scratch_bytes(tiling) +
         Scratch::bytes<float>(target.threads * tiling.backward_floats()) +
         Scratch::bytes<float>(tiling.gradient_sum_floats);
}

double AttentionBackward::flops(const Signature& signature) const {
  return 5 * product_flops(options, signature.inputs[0]);  // the scores again, and four gradients
}

Tensor causal_attention(Tensor qkv, AttentionOptions options, Tensor counters, Tensor positions,
                        Tensor packed_rows, Where where) {
  if (!counters) options.dropout = {};
  options.in_documents = static_cast<bool>(positions);
  return record(Attention(options),
                {qkv, options.dropout.active() ? counters : Tensor(), positions, packed_rows}, where)[0];
}

Tensor bidirectional_attention(Tensor qkv, AttentionOptions options, Tensor counters, Tensor lengths,
                               Tensor packed_rows, Where where) {
  if (!counters) options.dropout = {};
  options.bidirectional = true;
  options.padded = static_cast<bool>(lengths);
  return record(Attention(options),
                {qkv, options.dropout.active() ? counters : Tensor(), lengths, packed_rows}, where)[0];
}

}  // namespace lockstep
