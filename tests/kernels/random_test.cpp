#include <cmath>
#include <set>

#include <gtest/gtest.h>

#include <lockstep/kernels/ops/elementwise/dropout_mask.h>

namespace lockstep {
namespace {

std::vector<uint32_t> draw(uint64_t key, Words4 counter) {
  const Words4 bits = philox(key, counter);
  return {bits.word, bits.word + 4};
}

// The known answers for philox4x32-10 that its authors publish with Random123. Their first key word is the
// low half of ours.
TEST(philox, gives_the_published_answers) {
  EXPECT_EQ(draw(0, {}), (std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(draw(~uint64_t{0}, {{~0U, ~0U, ~0U, ~0U}}),
            (std::vector<uint32_t>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}));
  EXPECT_EQ(draw(0x299f31d0'a4093822, {{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}}),
            (std::vector<uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

constexpr DropoutCounters kCounters{.seed_low = 1, .seed_high = 2, .step = 3, .first_sample = 4};

TEST(dropout_mask, keeps_each_place_in_a_group_at_the_stated_rate) {
  constexpr int kDraws = 50000;
  for (const float probability : {0.F, 0.01F, 0.1F, 0.5F, 0.9F}) {
    const DropoutSite site{probability, 5};
    int kept[DropoutSite::kGroup] = {};
    for (int group = 0; group < kDraws; ++group) {
      const uint32_t mask = site.kept(kCounters, 0, group);
      for (int i = 0; i < DropoutSite::kGroup; ++i) kept[i] += static_cast<int>(mask >> i & 1);
    }
    const double deviation = std::sqrt(kDraws * double{probability} * (1 - probability));
    for (const int count : kept)
      EXPECT_NEAR(count, kDraws * (1.0 - probability), 4 * deviation) << probability;
  }
}

// 64 elements' worth, so that two independent masks never agree by chance.
uint64_t mask_of(DropoutSite site, const DropoutCounters& counters, uint32_t sample,
                 uint64_t first_group = 0) {
  uint64_t mask = 0;
  for (uint64_t i = 0; i < 8; ++i) mask = mask << 8 | site.kept(counters, sample, first_group + i);
  return mask;
}

TEST(dropout_mask, changes_with_seed_step_site_sample_and_position) {
  const DropoutSite site{0.5F, 5};
  const std::set<uint64_t> masks{
      mask_of(site, kCounters, 0),      mask_of(site, {9, 2, 3, 4}, 0),
      mask_of(site, {1, 9, 3, 4}, 0),   mask_of(site, {1, 2, 9, 4}, 0),
      mask_of({0.5F, 6}, kCounters, 0), mask_of(site, kCounters, 1),
      mask_of(site, kCounters, 0, 8),   mask_of(site, kCounters, 0, uint64_t{1} << 32)};
  EXPECT_EQ(masks.size(), 8);
}

TEST(dropout_mask, follows_the_global_sample_and_not_the_micro_batch) {
  const DropoutSite site{0.5F, 5};
  EXPECT_EQ(mask_of(site, {1, 2, 3, 4}, 3), mask_of(site, {1, 2, 3, 6}, 1));
}

}  // namespace
}  // namespace lockstep
