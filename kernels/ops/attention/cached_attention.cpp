#include <algorithm>
#include <limits>

#include <lockstep/kernels/cpu/attention/tiling.h>
#include <lockstep/kernels/ops/attention/cached_attention.h>

namespace lockstep {

TensorSpec CachedAttention::cache_spec(DType dtype) const {
  const HeadLayout& layout = options.layout;
  return {dtype, {cache.slots, int64_t{2} * layout.kv_heads, cache.padded_capacity(), layout.head_dim}};
}

int64_t CachedAttention::reach() const {
  return options.window > 0 ? std::min<int64_t>(options.window, cache.capacity) : cache.capacity;
}

int CachedAttention::gpu_splits(int64_t tokens) const {
  // A window can start and end inside pages.
  const int64_t pages =
      std::min(cache.padded_capacity(), reach() + int64_t{2} * CacheLayout::kPage - 2) / CacheLayout::kPage;
  if (holds_prompts(tokens)) return 1;
  return narrow<int>(std::min<int64_t>(ceil_div<int64_t>(pages, PageSpans::kFewestPages), PageSpans::kMost));
}

std::vector<TensorSpec> CachedAttention::infer(std::span<const TensorSpec> inputs) const {
  require(!options.dropout.active() && !options.in_documents, "neither dropout nor packed documents", inputs);
  require(cache.slots > 0 && cache.capacity > 0 && cache.capacity <= std::numeric_limits<int>::max() / 2,
          "a cache with at least one slot, of 1 to 2^30 - 1 positions", inputs);
  require(inputs.size() == 3 ||
              (inputs.size() == 4 && inputs[3] == TensorSpec{DType::f32, {options.layout.heads}}),
          "packed queries, keys and values, their slots and positions, and optional fp32 sinks", inputs);
  const TensorSpec out = Attention(options).infer(inputs.first(1))[0];
  const TensorSpec for_each_token{DType::i32, {1, out.shape[1]}};
  require(out.shape[0] == 1 && inputs[1] == for_each_token && inputs[2] == for_each_token,
          "one row of tokens, and int32 [1, tokens] for their slots and for their positions", inputs);
  return {out, cache_spec(out.dtype)};
}

size_t CachedAttention::workspace_bytes(const Signature& signature, const Target& target) const {
  if (target.kind == DeviceKind::cuda) {
    const int64_t tokens = signature.inputs[0].rows();
    const int64_t splits = gpu_splits(tokens);
    const HeadLayout& layout = options.layout;
    return splits == 1 ? 0 : Scratch::bytes<float>(tokens * layout.heads * splits * (layout.head_dim + 2));
  }
  const cpu::CacheTiling tiling(*this, signature.inputs[0]);
  return Scratch::bytes<float>(target.threads * tiling.thread_floats()) +
         Scratch::bytes<cpu::SpanSoftmax>(tiling.partials()) +
         Scratch::bytes<float>(tiling.partials() * tiling.padded_dim);
}

}  // namespace lockstep
