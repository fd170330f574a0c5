#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/random.h>
#include <lockstep/data/datasets/sample_order.h>

namespace lockstep {
namespace {

// "SHUFFLE!", which sets these numbers apart from the weights and dropout of the same seed.
constexpr uint64_t kKeyTag = 0x53485546464C4521;

// A Feistel network on fewer bits, or with fewer rounds, visibly favours some orders of a tiny data set.
constexpr int kMinBits = 6;
constexpr uint32_t kRounds = 8;

// 2^64 over the golden ratio, so that no source's seed is that of another under a nearby seed.
constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;

constexpr int kWeightDigits = 12;

/// `positions * part / whole`, to the nearest whole number.
int64_t rounded_part(int64_t positions, int64_t part, int64_t whole) {
  return static_cast<int64_t>((static_cast<__int128>(positions) * part + whole / 2) / whole);
}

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

std::vector<int64_t> shares_of(std::span<const double> weights) {
  const double scale = std::pow(10.0, kWeightDigits - 1 - std::floor(std::log10(std::ranges::max(weights))));
  std::vector<int64_t> shares(weights.size());
  std::ranges::transform(weights, shares.begin(),
                         [&](double weight) { return std::llround(weight * scale); });
  const int64_t divisor = std::accumulate(shares.begin(), shares.end(), int64_t{0},
                                          [](int64_t a, int64_t b) { return std::gcd(a, b); });
  for (int64_t& share : shares) share /= divisor;
  return shares;
}

MixtureOrder::MixtureOrder(std::span<const MixedSource> sources, uint64_t seed, bool shuffle,
                           OrderOrigin origin)
    : origin_(std::move(origin)), shares_before_{0} {
  expect(!sources.empty(), "there is a source");
  while (origin_.sources.size() < sources.size())
    origin_.sources.push_back({.lane = std::ssize(origin_.sources)});
  for (const MixedSource& source : sources) {
    orders_.emplace_back(source.samples,
                         seed + static_cast<uint64_t>(origin_.sources[orders_.size()].lane) * kSeedStep,
                         shuffle);
    first_samples_.push_back(source.first);
    shares_before_.push_back(shares_before_.back() + source.share);
  }
}

// The first half of the sources gets a position whenever its rounded part of all positions so far goes up.
// Each half then deals out its own positions in the same way.
int64_t MixtureOrder::sample_at(int64_t position) const {
  position -= origin_.position;
  size_t first = 0;
  for (size_t end = orders_.size(); end - first > 1;) {
    const size_t middle = std::midpoint(first, end);
    const int64_t part = shares_before_[middle] - shares_before_[first];
    const int64_t whole = shares_before_[end] - shares_before_[first];
    const int64_t taken = rounded_part(position, part, whole);
    if (rounded_part(position + 1, part, whole) > taken) {
      end = middle;
      position = taken;
    } else {
      first = middle;
      position -= taken;
    }
  }
  return first_samples_[first] + orders_[first].sample_at(origin_.sources[first].taken + position);
}

OrderOrigin MixtureOrder::state_at(int64_t position) const {
  OrderOrigin state{position, origin_.sources};
  count_taken(0, orders_.size(), position - origin_.position, state);
  return state;
}

void MixtureOrder::count_taken(size_t first, size_t end, int64_t positions, OrderOrigin& state) const {
  if (end - first == 1) {
    state.sources[first].taken += positions;
    return;
  }
  const size_t middle = std::midpoint(first, end);
  const int64_t taken = rounded_part(positions, shares_before_[middle] - shares_before_[first],
                                     shares_before_[end] - shares_before_[first]);
  count_taken(first, middle, taken, state);
  count_taken(middle, end, positions - taken, state);
}

}  // namespace lockstep
