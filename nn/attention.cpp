#include <cmath>

#include <lockstep/kernels/cached_attention.h>
#include <lockstep/kernels/embedding.h>
#include <lockstep/kernels/head_norm.h>
#include <lockstep/kernels/rope.h>
#include <lockstep/nn/attention.h>
#include <lockstep/nn/shared_heads.h>

namespace lockstep {

SelfAttention::SelfAttention(const Scope& scope, const Options& options)
    : Module(scope),
      rope_frequencies_(options.rope_frequencies),
      head_norm_epsilon_(options.head_norm_epsilon) {
  const auto [heads, kv_heads, head_dim] = options.layout;
  const Axis& ranks = scope.options().tensor;
  if (heads % ranks.size() != 0) {
    fail(Category::config, "parallel.tensor is {}, but it must divide the model's {} attention heads",
         ranks.size(), heads);
  }
  const int sharers = ceil_div(ranks.size(), kv_heads);
  if (std::max(kv_heads, ranks.size()) % std::min(kv_heads, ranks.size()) != 0 || head_dim % sharers != 0) {
    fail(Category::config,
         "parallel.tensor is {}, but it must divide the model's {} key/value heads, or be that times a "
         "divisor of the {} elements of a head",
         ranks.size(), kv_heads, head_dim);
  }
  sharers_ = {{.size = sharers}, ranks.index};
  local_ = {.layout = {heads / ranks.size(), ceil_div(kv_heads, ranks.size()), head_dim},
            .scale = static_cast<float>(options.scale),
            .dropout = scope.dropout_site(options.dropout),
            .first_head = heads / ranks.size() * ranks.index,
            .vendor_dropout = scope.options().vendor_dropout,
            .window = options.window};
  if (!head_norm_epsilon_) return;
  query_gain_ = (scope / "q_norm").replicated("weight", {head_dim}, {.mean = 1}, /*is_partial=*/true);
  key_gain_ = (scope / "k_norm").replicated("weight", {head_dim}, {.mean = 1}, /*is_partial=*/true);
}

Tensor SelfAttention::forward(Tensor qkv) const {
  if (sharers_.size() > 1) qkv = gather_shared_head(qkv, local_.layout, sharers_);
  if (head_norm_epsilon_)
    qkv =
        normalise_heads(qkv, query_gain_, key_gain_, local_.layout, static_cast<float>(*head_norm_epsilon_));
  const Recording& recording = scope().recording();
  if (recording.cache) return attend_with_cache(qkv, *recording.cache);
  // Rope sees only the distance between two tokens, so a document need not start at angle 0.
  if (!rope_frequencies_.empty()) qkv = rope(qkv, rope_table(qkv.graph(), qkv.shape().at(1)), local_.layout);
  return causal_attention(qkv, local_, recording.dropout_counters, recording.positions);
}

Tensor SelfAttention::attend_with_cache(Tensor qkv, const Recording::Cache& cache) const {
  const Tensor positions = scope().recording().positions;
  if (!rope_frequencies_.empty()) {
    const Tensor angles =
        embed(rope_table(qkv.graph(), cache.capacity), positions, {0, narrow<int32_t>(cache.capacity)});
    qkv = rope(qkv, angles.part(0, {qkv.shape().at(1), local_.layout.head_dim}), local_.layout);
  }
  AttentionOptions options = local_;
  options.dropout = {};
  const CachedAttention attend(options, cache.slot_count, cache.capacity);
  const Tensor stored =
      scope().constant(qkv.graph(), "cache of " + scope().path(), attend.cache_spec(qkv.dtype()), nullptr);
  return record_into({{}, stored}, Write::accumulate, attend, {qkv, cache.slots, positions})[0];
}

Tensor SelfAttention::rope_table(Graph& graph, int64_t length) const {
  const auto fill = [length, frequencies = rope_frequencies_](void* elements) {
    auto* row = static_cast<float*>(elements);
    const size_t pairs = frequencies.size();
    for (int64_t position = 0; position < length; ++position, row += 2 * pairs) {
      for (size_t i = 0; i < pairs; ++i) {
        // The angle is rounded to FP32 because transformers' is, and pretrained weights have learned that.
        const double angle = static_cast<float>(position) * frequencies[i];
        row[i] = static_cast<float>(std::cos(angle));
        row[pairs + i] = static_cast<float>(std::sin(angle));
      }
    }
  };
  return scope().constant(graph, "rope table", {DType::f32, {length, local_.layout.head_dim}}, fill);
}

}  // namespace lockstep
