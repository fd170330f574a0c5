#include <cmath>

#include <lockstep/kernels/rope.h>
#include <lockstep/nn/attention.h>
#include <lockstep/nn/shared_heads.h>

namespace lockstep {

SelfAttention::SelfAttention(const Scope& scope, const Options& options)
    : Module(scope), rope_frequencies_(options.rope_frequencies) {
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
            .vendor_dropout = scope.options().vendor_dropout};
}

Tensor SelfAttention::forward(Tensor qkv) const {
  if (sharers_.size() > 1) qkv = gather_shared_head(qkv, local_.layout, sharers_);
  if (!rope_frequencies_.empty()) qkv = rope(qkv, rope_table(qkv), local_.layout);
  return causal_attention(qkv, local_, scope().dropout_counters());
}

Tensor SelfAttention::rope_table(Tensor qkv) const {
  const int64_t length = qkv.shape().at(1);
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
  return scope().constant(qkv.graph(), "rope table", {DType::f32, {length, local_.layout.head_dim}}, fill);
}

}  // namespace lockstep
