#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/recurrent/causal_conv.h>
#include <lockstep/nn/layers/by_heads.h>
#include <lockstep/nn/layers/context_exchange.h>
#include <lockstep/nn/layers/recurrence.h>

namespace lockstep {

static_assert(RecurrentOptions::kLargestHead == ScanOptions::kLargestHead);
static_assert(RecurrentOptions::kLongestConvolution == kConvTaps);

namespace {

Tensor in_fp32(Tensor x) {
  return cast(x, DType::f32);
}

template <class CachedOp>
Tensor carry_on(const Scope& layer, const CachedOp& op, const TensorSpec& state, std::vector<Tensor> inputs) {
  Recording& recording = Recording::of(layer);
  const DType dtype = inputs[0].dtype();
  inputs[0] = in_fp32(inputs[0]);
  inputs.insert(inputs.end(), {recording.sequences->slots, recording.positions});
  return cast(record_into({{}, recording.state(layer, state)}, Write::accumulate, op, inputs)[0], dtype);
}

}  // namespace

Recurrence::Recurrence(const Scope& scope, const RecurrentOptions& options,
                       const std::vector<int64_t>& segments, const Init& conv_init, bool has_conv_bias,
                       const Init& step_bias, const Init& log_rate)
    : scope_(scope),
      reach_(options.convolution),
      conv_weight_(declare_by_heads(scope, "conv1d.weight", segments, conv_init, {1, options.convolution})),
      conv_bias_(has_conv_bias ? declare_by_heads(scope, "conv1d.bias", segments, {}) : Parameter()),
      step_bias_(declare_by_heads(scope, "dt_bias", {options.heads}, step_bias)),
      log_rate_(declare_by_heads(scope, "A_log", {options.heads}, log_rate)) {
  if (reach_ > kConvTaps || options.heads % options.key_heads != 0) {
    fail(Category::config, "{} needs heads in equal groups, and a convolution of at most {} tokens",
         scope.path(), kConvTaps);
  }
}

Tensor Recurrence::convolve(Tensor x) const {
  const Recording& recording = Recording::of(scope_);
  if (!recording.sequences) {
    const int channels = narrow<int>(x.size(-1));
    heads_in_context(scope_, channels, "channels of the convolution");
    const Tensor whole = to_own_heads(scope_, x, {{channels}});
    return to_own_tokens(scope_, record(CausalConv(), {whole, own_heads_of(scope_, taps()), positions()})[0]);
  }
  const CachedCausalConv op(recording.sequences->count);
  return carry_on(scope_ / "conv1d", op, op.state_spec(x.size(-1)), {x, taps()});
}

Tensor Recurrence::time_steps(Tensor projected) const {
  const Tensor wide = in_fp32(projected);
  return softplus(wide + in_fp32(step_bias_));
}

Tensor Recurrence::scan(const ScanOptions& options, Tensor qkv, Tensor steps, Tensor beta) const {
  const Tensor g = steps * -exp(in_fp32(log_rate_));
  const Recording& recording = Recording::of(scope_);
  if (!recording.sequences) return scan_all_tokens(options, qkv, g, beta);
  const CachedScan op(options, recording.sequences->count);
  return carry_on(scope_, op, op.state_spec(), {qkv, g, beta});
}

Tensor Recurrence::scan_all_tokens(ScanOptions options, Tensor qkv, Tensor g, Tensor beta) const {
  const HeadRun keys{options.key_heads, options.key_dim}, values{options.heads, options.value_dim};
  const HeadRun gates{options.heads};
  options.heads = heads_in_context(scope_, options.heads, "heads");
  options.key_heads = heads_in_context(scope_, options.key_heads, "key heads", /*may_be_shared=*/true);
  qkv = options.is_delta ? to_own_heads(scope_, qkv, {keys, keys, values})
                         : to_own_heads(scope_, qkv, {values, keys, keys});
  return to_own_tokens(scope_, record(Scan(options), {qkv, to_own_heads(scope_, g, {gates}),
                                                      to_own_heads(scope_, beta, {gates}), positions()})[0]);
}

Tensor Recurrence::positions() const {
  const Recording& recording = Recording::of(scope_);
  return recording.positions || !recording.packed ? recording.positions : recording.packed->positions;
}

// Files have the earliest token's weight first. A product puts them in the kernels' order.
Tensor Recurrence::taps() const {
  std::vector<float> order(static_cast<size_t>(kConvTaps + 1) * reach_);
  for (int back = 0; back < reach_; ++back) order[back * reach_ + reach_ - 1 - back] = 1;
  const Tensor weights =
      linear(scope_.constant("order of taps", {kConvTaps + 1, reach_}, order), in_fp32(conv_weight_));
  const Tensor bias = conv_bias_;
  return bias ? concat({slice(weights, 0, 0, kConvTaps), reshape(in_fp32(bias), {1, -1})}, 0) : weights;
}

}  // namespace lockstep
