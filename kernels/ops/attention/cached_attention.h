#pragma once

#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep {

/// Where keys and values are in a cache: [slots, key heads and then value heads, padded capacity, head_dim].
/// Each page of a key head is transposed, so that vector lanes and GPU threads can take a key each.
struct CacheLayout {
  static constexpr int kPage = 32;  ///< Positions.

  /// Whether a token has a place in the cache.
  LOCKSTEP_HOST_DEVICE bool holds(int slot, int position) const {
    return slot >= 0 && slot < slots && position >= 0 && position < capacity;
  }

  /// The key's first element. The others follow kPage apart.
  LOCKSTEP_HOST_DEVICE int64_t key(int slot, int kv_head, int position) const {
    return row(slot, kv_head, position / kPage * kPage) + position % kPage;
  }

  /// The value's first element. The others follow it directly.
  LOCKSTEP_HOST_DEVICE int64_t value(int slot, int kv_head, int position) const {
    return row(slot, heads.kv_heads + kv_head, position);
  }

  LOCKSTEP_HOST_DEVICE int64_t padded_capacity() const { return (capacity + kPage - 1) / kPage * kPage; }

  LOCKSTEP_HOST_DEVICE int64_t row(int slot, int head, int position) const {
    return ((int64_t{slot} * 2 * heads.kv_heads + head) * padded_capacity() + position) * heads.head_dim;
  }

  HeadLayout heads;
  int64_t slots;
  int64_t capacity;  ///< Positions in each slot.
};

/// How a GPU cuts the pages that a token sees into spans, which blocks can take side by side. The cuts follow
/// from the token's position alone.
struct PageSpans {
  static constexpr int kMost = 64;
  static constexpr int kFewestPages = 2;

  LOCKSTEP_HOST_DEVICE explicit PageSpans(int pages)
      : length(pages > kMost * kFewestPages ? (pages + kMost - 1) / kMost : kFewestPages),
        count((pages + length - 1) / length) {}

  int length;  ///< In pages.
  int count;
};

/// Attention for generation, over a cache that has a slot for each sequence. It has no gradient.
///   (qkv [1, tokens, packed width], int32 slot [1, tokens], int32 position [1, tokens], [sinks])
///     -> (out [1, tokens, heads · head_dim], cache)
/// Record it with Write::accumulate on the cache alone. It stores every token's key and value, each at a
/// place of its own, and then each token attends to its slot up to its own position, within the options'
/// window. A token with no place in the cache, as with a negative slot, is padding: it stores nothing and
/// gets zeros. The sinks, FP32 [heads], are each head's score for a further key whose value is zero.
///
/// A token's result depends on nothing else in the call or the cache, to the last bit, though a GPU takes
/// another kernel for calls with many tokens, which needs them to be finite. A prompt is fastest
/// with its tokens next to each other and in order.
struct CachedAttention final : Op {
  CachedAttention(AttentionOptions options, int64_t slots, int64_t capacity)
      : options(options), cache{options.layout, slots, capacity} {}

  /// The cache has qkv's type, and may start with any contents.
  TensorSpec cache_spec(DType dtype) const;

  /// The most keys that a token sees.
  int64_t reach() const;

  /// Whether a call has too many tokens to be only the next one of each sequence.
  bool holds_prompts(int64_t tokens) const { return tokens > cache.slots && tokens >= 64; }

  /// How many blocks of a GPU share a token's keys. Prompts have enough tokens to fill it without that.
  int gpu_splits(int64_t tokens) const;

  std::string_view name() const override { return "cached_attention"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    const int64_t key_width = int64_t{options.layout.kv_heads} * options.layout.head_dim;
    return attention_sharding(signature, key_width, /*knows_borders=*/true);
  }
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t output) const override { return output == 1; }

  AttentionOptions options;
  CacheLayout cache;
};

}  // namespace lockstep
