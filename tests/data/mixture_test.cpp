#include <algorithm>
#include <bit>
#include <cmath>

#include <rapidcheck.h>

#include <lockstep/data/loader.h>

#include "support.h"

namespace lockstep {
namespace {

constexpr int64_t kSamplesInSource = 10;

std::vector<MixedSource> sources_with_shares(const Values& shares) {
  std::vector<MixedSource> sources(shares.size());
  for (int64_t index = 0; index < std::ssize(shares); ++index) {
    sources[index] = {.first = index * kSamplesInSource, .samples = kSamplesInSource, .share = shares[index]};
  }
  return sources;
}

int64_t any_between(int64_t low, int64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

TEST(MixtureTest, OnlyTheRatiosOfWeightsMatter) {
  using Weights = std::vector<double>;
  for (const Weights& weights :
       {Weights{0.7, 0.2, 0.1}, {70, 20, 10}, {2.1e12, 6e11, 3e11}, {7e-9, 2e-9, 1e-9}}) {
    EXPECT_EQ(shares_of(weights), (Values{7, 2, 1}));
  }
  EXPECT_EQ(shares_of(Weights{1.0 / 3, 1.0 / 3}), (Values{1, 1}));
}

// Worked out by hand from docs/reference/sampling.md. Saved runs depend on it: never change this to follow
// the code.
TEST(MixtureTest, FollowsItsDefinition) {
  const auto sources = sources_with_shares({3, 2, 1});
  const MixtureOrder in_order(sources, 9, false);
  const Values expected = {0, 10, 1, 20, 2, 11, 3, 12, 4, 21, 5, 13};
  for (int64_t position = 0; position < std::ssize(expected); ++position) {
    EXPECT_EQ(in_order.sample_at(position), expected[position]) << position;
  }
  const MixtureOrder shuffled(sources, 9, true);
  for (int64_t period = 0; period < 25; ++period) {
    EXPECT_EQ(shuffled.sample_at(6 * period), SampleOrder(10, 9, true).sample_at(3 * period));
    EXPECT_EQ(shuffled.sample_at(6 * period + 3),
              20 + SampleOrder(10, 9 + 2 * 0x9E3779B97F4A7C15, true).sample_at(period));
  }
}

TEST(MixtureTest, EveryWindowHoldsTheSharesAndEachSourceHasItsOwnEpochs) {
  EXPECT_TRUE(rc::check([] {
    Values shares(any_between(1, 7));
    int64_t period = 0;
    for (int64_t& share : shares) period += share = any_between(1, 12);
    const MixtureOrder order(sources_with_shares(shares), *rc::gen::arbitrary<uint64_t>(), true);

    const int64_t start = any_between(0, int64_t{1} << 60);
    const int halvings = static_cast<int>(std::bit_width(shares.size() - 1));
    Values counts(shares.size());
    for (int64_t taken = 1; taken <= period; ++taken) {
      ++counts[order.sample_at(start + taken) / kSamplesInSource];
      for (size_t source = 0; source < shares.size(); ++source) {
        RC_ASSERT(std::abs(counts[source] * period - taken * shares[source]) <= halvings * period);
      }
    }
    RC_ASSERT(counts == shares);

    std::vector<Values> epochs(shares.size());
    for (int64_t position = 0; position < period * kSamplesInSource; ++position) {
      const int64_t sample = order.sample_at(position);
      Values& epoch = epochs[sample / kSamplesInSource];
      epoch.push_back(sample % kSamplesInSource);
      if (std::ssize(epoch) < kSamplesInSource) continue;
      RC_ASSERT(std::ranges::is_permutation(epoch, count_up(kSamplesInSource)));
      epoch.clear();
    }
  }));
}

class MixedFilesTest : public InTemporaryFolder {};

TEST_F(MixedFilesTest, SourcesOfDifferentFormsRepeatAtTheirOwnPace) {
  write_array("text.h5", {.values = count_up(9)});
  write_rows("chat.h5", "ids", {{20, 21}, {30, 31, 32}});
  std::vector<SequenceSource> sources = {
      {.files = {"text.h5"}, .seq_len = 2, .vocabulary = 40, .name = "text", .weight = 1},
      {.files = {"chat.h5"}, .inputs = "ids", .seq_len = 2, .vocabulary = 40, .name = "chat", .weight = 1}};
  const auto dataset = open_mixture(sources);
  EXPECT_EQ(dataset->description(),
            "6 samples of 2 tokens in text (4 samples) at 1/2, chat (2 samples) at 1/2");
  Loader loader(*dataset, {.shuffle = false, .batch_size = 5, .start = 4});
  Tokens targets;
  for (const HostRow& row : loader.next().rows)
    targets.insert(targets.end(), row.targets.begin(), row.targets.end());
  EXPECT_EQ(targets, (Tokens{5, 6, 21, -100, 7, 8, 31, 32, 1, 2}));

  for (SequenceSource& source : sources) source.seq_len = 9;
  EXPECT_TRUE(fails(Category::data, {"the source text has no sample"}, [&] { open_mixture(sources); }));
}

}  // namespace
}  // namespace lockstep
