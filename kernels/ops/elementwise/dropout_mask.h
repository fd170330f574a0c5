#pragma once

#include <cstdint>

#include <lockstep/core/base/random.h>

// Which elements dropout keeps. Both back ends include this, so they draw the same masks.
namespace lockstep {

/// What changes between micro-batches. It is a tensor, int32[4], because a CUDA graph freezes host values.
struct DropoutCounters {
  uint32_t seed_low, seed_high;
  uint32_t step;
  uint32_t first_sample;  ///< Where this micro-batch starts in the global batch.
};

/// One place in a model that applies dropout.
struct DropoutSite {
  static constexpr int kGroup = 8;  ///< Elements that one draw decides, with 16 bits each.

  float probability = 0;
  uint32_t id = 0;  ///< Unique in the model, and below 65536.

  LOCKSTEP_HOST_DEVICE bool active() const { return probability > 0; }

  /// What kept elements are multiplied by.
  LOCKSTEP_HOST_DEVICE float scale() const { return 1 / (1 - probability); }

  /// Bit i says whether element `kGroup * group + i` of the micro-batch's `sample` is kept.
  LOCKSTEP_HOST_DEVICE uint32_t kept(const DropoutCounters& counters, uint32_t sample, uint64_t group) const {
    const Words4 bits = philox(uint64_t{counters.seed_high} << 32 | counters.seed_low,
                               {{static_cast<uint32_t>(group), id << 16 | static_cast<uint32_t>(group >> 32),
                                 counters.first_sample + sample, counters.step}});
    const auto threshold = static_cast<uint32_t>(probability * 65536);
    uint32_t mask = 0;
    for (int i = 0; i < kGroup; ++i) {
      mask |= static_cast<uint32_t>((bits.word[i / 2] >> (i % 2 * 16) & 0xFFFF) >= threshold) << i;
    }
    return mask;
  }
};

/// The group that holds the attention weight of `query` on `key`, as bit `key % kGroup`. `head` counts over
/// the whole model, not one tensor-parallel rank.
LOCKSTEP_HOST_DEVICE inline uint64_t attention_group(int64_t head, int64_t query, int64_t key,
                                                     int64_t length) {
  const int64_t groups_per_row = (length + DropoutSite::kGroup - 1) / DropoutSite::kGroup;
  return (head * length + query) * groups_per_row + key / DropoutSite::kGroup;
}

}  // namespace lockstep
