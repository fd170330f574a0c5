// A short, repeatable run of each target without libFuzzer. scripts/fuzz does the real search.

#include "targets.h"

#include <random>

#include <gtest/gtest.h>

#include "awkward_words.h"

namespace lockstep {
namespace {

constexpr int kMutantsPerSeed = 600;

/// Replaces a few bytes with a random one, or with a piece from elsewhere in the text.
std::string with_changed_bytes(std::string text, std::minstd_rand& random) {
  const std::string piece = random() % 2 == 0 ? std::string(1, static_cast<char>(random()))
                                              : text.substr(random() % text.size()).substr(0, random() % 8);
  const size_t place = random() % text.size();
  return text.replace(place, random() % 3, piece);
}

class FuzzTargetTest : public testing::TestWithParam<size_t> {
 protected:
  const FuzzTarget target_ = fuzz_targets()[GetParam()];
};

TEST_P(FuzzTargetTest, TellsItsValidSeedsFromTheInvalid) {
  for (const std::string& seed : target_.valid) EXPECT_NO_THROW(target_.read(seed)) << seed;
  for (const std::string& seed : target_.invalid) EXPECT_FALSE(target_.accepts(seed)) << seed;
}

TEST_P(FuzzTargetTest, AcceptsOrRefusesEveryMutant) {
  std::minstd_rand random(1);
  int accepted = 0;
  int refused = 0;
  for (const std::string& seed : target_.valid) {
    for (int i = 0; i < kMutantsPerSeed; ++i) {
      const std::string input =
          i % 2 == 0 ? with_changed_bytes(seed, random) : with_awkward_word(seed, random);
      ASSERT_NO_THROW(++(target_.accepts(input) ? accepted : refused)) << testing::PrintToString(input);
    }
  }
  EXPECT_GT(accepted, 0) << "no mutant gets to the end of the reader";
  EXPECT_GT(refused, 0);
}

INSTANTIATE_TEST_SUITE_P(Readers, FuzzTargetTest, testing::Range<size_t>(0, fuzz_targets().size()),
                         [](const auto& info) { return fuzz_targets()[info.param].name; });

}  // namespace
}  // namespace lockstep
