#include <lockstep/core/autodiff.h>
#include <lockstep/kernels/attention.h>
#include <lockstep/kernels/dropout.h>
#include <lockstep/kernels/workspace.h>

namespace lockstep {
namespace {

// Of one product over the causal half of the scores, such as queries by keys.
double product_flops(const HeadLayout& layout, const TensorSpec& qkv) {
  return static_cast<double>(qkv.rows() * qkv.shape[1]) * layout.heads * layout.head_dim;
}

}  // namespace

std::vector<TensorSpec> Attention::infer(std::span<const TensorSpec> inputs) const {
  const auto [heads, kv_heads, head_dim] = options.layout;
  require(kv_heads > 0 && heads % kv_heads == 0, "query heads in equal groups for the key/value heads",
          inputs);
  require(head_dim > 0 && head_dim <= kMaxHeadDim, fmt::format("heads of at most {} elements", kMaxHeadDim),
          inputs);
  require(options.dropout.active() ? inputs.size() == 2 && inputs[1] == dropout_counters_spec()
                                   : inputs.size() == 1,
          "packed queries, keys and values and, with dropout, its counters", inputs);
  const TensorSpec& qkv = inputs[0];
  require(is_floating(qkv.dtype) && qkv.shape.size() == 3 && qkv.columns() == options.layout.packed_width(),
          "a floating-point [batch, length, (heads + 2 kv_heads) head_dim]", inputs);
  return {qkv.with_columns(int64_t{heads} * head_dim), {DType::f32, {qkv.shape[0], heads, qkv.shape[1]}}};
}

void Attention::backward(Backward& pass) const {
  const Tensor counters = options.dropout.active() ? pass.input(1) : Tensor();
  pass.add_gradient(0, record(AttentionBackward(options), {pass.input(0), pass.output(0), pass.output(1),
                                                           pass.output_gradient(), counters})[0]);
}

size_t Attention::workspace_bytes(const Signature& signature, const Target& target) const {
  return workspace_on(target, *this, signature);
}

double Attention::flops(const Signature& signature) const {
  return 2 * product_flops(options.layout, signature.inputs[0]);
}

std::vector<TensorSpec> AttentionBackward::infer(std::span<const TensorSpec> inputs) const {
  require(inputs.size() == (options.dropout.active() ? 5 : 4) && inputs[1] == inputs[3],
          "qkv, out, lse, dout and, with dropout, its counters", inputs);
  return {inputs[0]};
}

size_t AttentionBackward::workspace_bytes(const Signature& signature, const Target& target) const {
  return workspace_on(target, *this, signature);
}

double AttentionBackward::flops(const Signature& signature) const {
  return 5 * product_flops(options.layout, signature.inputs[0]);  // the scores again, and four gradients
}

Tensor causal_attention(Tensor qkv, AttentionOptions options, Tensor counters, Where where) {
  if (!counters) options.dropout = {};
  return record(Attention(options), {qkv, options.dropout.active() ? counters : Tensor()}, where)[0];
}

}  // namespace lockstep
