#include <algorithm>
#include <bit>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/random.h>
#include <lockstep/data/sample_order.h>

namespace lockstep {
namespace {

// "SHUFFLE!", which sets these numbers apart from the weights and dropout of the same seed.
constexpr uint64_t kKeyTag = 0x53485546464C4521;

// A Feistel network on fewer bits, or with fewer rounds, visibly favours some orders of a tiny data set.
constexpr int kMinBits = 6;
constexpr uint32_t kRounds = 8;

}  // namespace

SampleOrder::SampleOrder(int64_t samples, uint64_t seed, bool shuffle)
    : samples_(samples),
      key_(seed ^ kKeyTag),
      shuffle_(shuffle),
      bits_(std::max(kMinBits, static_cast<int>(std::bit_width(samples_ - 1)))) {
  expect(samples > 0, "there is a sample to take");
}

int64_t SampleOrder::sample_at(int64_t position) const {
  expect(position >= 0, "the position is not negative");
  uint64_t index = position % samples_;
  if (shuffle_) {
    // Cycle walking: following a permutation of [0, 2^bits) until it returns to [0, samples) permutes that.
    do {
      index = permute(index, position / samples_);
    } while (index >= samples_);
  }
  return static_cast<int64_t>(index);
}

// Each half of the bits is scrambled in turn by a hash of the other. Every such round can be undone.
uint64_t SampleOrder::permute(uint64_t index, uint64_t epoch) const {
  const int low_bits = bits_ / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits_ - low_bits)) - 1;
  const auto hash = [&](uint64_t half, uint32_t round) {
    const Words4 counter{{static_cast<uint32_t>(half), round, static_cast<uint32_t>(epoch),
                          static_cast<uint32_t>(epoch >> 32)}};
    return philox(key_, counter).word[0];
  };
  uint64_t low = index & low_mask;
  uint64_t high = index >> low_bits;
  for (uint32_t round = 0; round < kRounds; round += 2) {
    low ^= hash(high, round) & low_mask;
    high ^= hash(low, round + 1) & high_mask;
  }
  return high << low_bits | low;
}

}  // namespace lockstep
