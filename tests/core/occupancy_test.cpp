#include <algorithm>
#include <random>

#include <gtest/gtest.h>

#include <lockstep/core/passes/occupancy.h>

namespace lockstep {
namespace {

TEST(Occupancy, FindsTheGapThatAMapOfEveryByteHas) {
  std::mt19937 random(1);
  for (size_t times = 1; times < 40; ++times) {
    Occupancy occupancy(times - 1);
    std::vector<uint64_t> taken_at(400);  // for each byte, a bit for each time
    for (int buffer = 0; buffer < 60; ++buffer) {
      const size_t first = random() % times;
      const size_t last = first + random() % (times - first);
      const size_t bytes = 1 + random() % 6;
      const uint64_t life = (uint64_t{2} << last) - (uint64_t{1} << first);
      const auto gap = std::ranges::search_n(taken_at, static_cast<ptrdiff_t>(bytes), uint64_t{0}, {},
                                             [&](uint64_t taken) { return taken & life; });
      ASSERT_EQ(occupancy.take_lowest_gap(first, last, bytes), gap.begin() - taken_at.begin());
      for (uint64_t& taken : gap) taken |= life;
    }
  }
}

// Nested lifetimes, as of activations. To look at each earlier buffer would take 10^10 steps.
TEST(Occupancy, StacksVeryManyBuffersThatAreAliveTogether) {
  constexpr size_t kBuffers = 150'000;
  Occupancy occupancy(2 * kBuffers);
  for (size_t buffer = 0; buffer < kBuffers; ++buffer)
    ASSERT_EQ(occupancy.take_lowest_gap(buffer, 2 * kBuffers - buffer, 8), 8 * buffer);
}

}  // namespace
}  // namespace lockstep
