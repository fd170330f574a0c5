#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <map>
#include <set>

#include <rapidcheck.h>

#include <lockstep/core/base/random.h>
#include <lockstep/data/loader.h>

#include "support.h"

namespace lockstep {
namespace {

int64_t pick(int64_t low, int64_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

Values epoch_of(int64_t samples, uint64_t seed, int64_t epoch) {
  const SampleOrder order(samples, seed, true);
  Values taken;
  for (int64_t index = 0; index < samples; ++index) taken.push_back(order.sample_at(epoch * samples + index));
  return taken;
}

// The order as docs/reference/sampling.md defines it. Saved runs depend on it: never change this to follow
// the code.
int64_t documented_sample_at(int64_t samples, uint64_t seed, int64_t position) {
  int bits = 6;
  while ((int64_t{1} << bits) < samples) ++bits;
  const int64_t sizes[2] = {int64_t{1} << (bits / 2), int64_t{1} << (bits - bits / 2)};
  const int64_t epoch = position / samples;
  for (int64_t value = position % samples;;) {
    int64_t halves[2] = {value % sizes[0], value / sizes[0]};
    for (uint32_t round = 0; round < 8; ++round) {
      const Words4 counter{{static_cast<uint32_t>(halves[1 - round % 2]), round,
                            static_cast<uint32_t>(epoch % 0x100000000),
                            static_cast<uint32_t>(epoch / 0x100000000)}};
      halves[round % 2] ^= philox(seed ^ 0x53485546464C4521, counter).word[0] % sizes[round % 2];
    }
    value = halves[1] * sizes[0] + halves[0];
    if (value < samples) return value;
  }
}

TEST(SampleOrderTest, FollowsItsDefinition) {
  for (const int64_t samples : Values{1, 2, 63, 64, 65, 1000, 15685, int64_t{1} << 32, 5'000'000'000'003}) {
    for (const uint64_t seed : {uint64_t{0}, uint64_t{1}, ~uint64_t{0}}) {
      for (const int64_t position :
           Values{0, 1, samples - 1, samples, 7 * samples + 3, (int64_t{1} << 60) + 5}) {
        EXPECT_EQ(SampleOrder(samples, seed, true).sample_at(position),
                  documented_sample_at(samples, seed, position));
        EXPECT_EQ(SampleOrder(samples, seed, false).sample_at(position), position % samples);
      }
    }
  }
}

TEST(SampleOrderTest, EveryEpochIsAPermutation) {
  EXPECT_TRUE(rc::check([] {
    const int64_t samples = pick(1, 1100);
    Values taken = epoch_of(samples, *rc::gen::arbitrary<uint64_t>(), pick(0, 1'000'000));
    std::ranges::sort(taken);
    RC_ASSERT(taken == count_up(samples));
  }));
}

TEST(SampleOrderTest, TinyDataSetsGetEveryOrderEquallyOften) {
  constexpr int kExpected = 200;
  for (const auto& [samples, orders] : {std::pair{2, 2}, {3, 6}, {4, 24}}) {
    std::map<Values, int> over_epochs;
    std::map<Values, int> over_seeds;
    for (int draw = 0; draw < orders * kExpected; ++draw) {
      ++over_epochs[epoch_of(samples, 1, draw)];
      ++over_seeds[epoch_of(samples, draw, 0)];
    }
    for (const auto& counts : {over_epochs, over_seeds}) {
      EXPECT_EQ(std::ssize(counts), orders);
      for (const auto& [order, count] : counts) EXPECT_NEAR(count, kExpected, 4 * std::sqrt(kExpected));
    }
  }
}

TEST(SampleOrderTest, NeighboursAreUnrelated) {
  const Values taken = epoch_of(10'000, 1, 0);
  int64_t distance = 0;
  for (size_t index = 1; index < taken.size(); ++index) distance += std::abs(taken[index] - taken[index - 1]);
  // Two uniform draws lie a third of the range apart, and the mean of this many has a deviation near 25.
  EXPECT_NEAR(static_cast<double>(distance) / 9'999, 10'000 / 3.0, 100);
}

/// Sample i reads the tokens 2i and 2i + 1.
class LoaderTest : public InTemporaryFolder {
 protected:
  static constexpr int64_t kSamples = 23;

  void SetUp() override {
    InTemporaryFolder::SetUp();
    write_array("a.h5", {.values = count_up(2 * kSamples + 1)});
    write_array("packed.h5", {.values = count_up(2 * kSamples + 1), .chunk = {5}, .configure = gzip});
  }

  static SequenceSource source(const std::string& path = "a.h5", int64_t vocabulary = 100) {
    return {.files = {path}, .seq_len = 2, .vocabulary = vocabulary};
  }

  static LoaderOptions whole_batches(int64_t size, bool shuffle) {
    return {.seed = 5, .shuffle = shuffle, .batch_size = size};
  }

  static LoaderOptions only_rows(LoaderOptions options, int64_t first, int64_t count) {
    options.share_out = [=](int64_t samples, std::span<const int32_t> /*lengths*/) {
      BatchShare share;
      for (int64_t place = first; place < std::min(first + count, samples); ++place)
        share.places.push_back(place);
      return share;
    };
    return options;
  }

  static Values take(Loader& loader, int batches = 1) {
    Values samples;
    for (int taken = 0; taken < batches; ++taken) {
      for (const HostRow& row : loader.next().rows) samples.push_back(row.inputs[0] / 2);
    }
    return samples;
  }
};

TEST_F(LoaderTest, RunsOnIntoTheNextEpoch) {
  const auto dataset = open_sequences(source());
  Loader in_order(*dataset, whole_batches(5, false));
  EXPECT_EQ(take(in_order, 4), count_up(20));
  EXPECT_EQ(take(in_order), (Values{20, 21, 22, 0, 1}));

  Loader shuffled(*dataset, whole_batches(kSamples, true));
  EXPECT_EQ(take(shuffled), epoch_of(kSamples, 5, 0));
  EXPECT_EQ(take(shuffled), epoch_of(kSamples, 5, 1));
}

TEST_F(LoaderTest, ReadsNoPositionPastTheEnd) {
  const auto dataset = open_sequences(source());
  Loader loader(*dataset, only_rows({.shuffle = false, .batch_size = 3, .end = 17}, 1, 2));
  EXPECT_EQ(take(loader, 5), (Values{1, 2, 4, 5, 7, 8, 10, 11, 13, 14}));
  const std::vector<HostRow>& last = loader.next().rows;
  ASSERT_EQ(last.size(), 1U);
  EXPECT_EQ(Tokens(last[0].inputs.begin(), last[0].inputs.end()), (Tokens{32, 33}));
  EXPECT_EQ(Tokens(last[0].targets.begin(), last[0].targets.end()), (Tokens{33, 34}));
  EXPECT_TRUE(loader.next().rows.empty());
}

TEST_F(LoaderTest, AnySplitIntoRanksGivesTheSameGlobalBatches) {
  const auto dataset = open_sequences(source());
  EXPECT_TRUE(rc::check([&] {
    LoaderOptions options = whole_batches(pick(1, 30), pick(0, 1) == 1);
    options.end = pick(0, 100);
    Loader whole(*dataset, options);
    std::vector<std::unique_ptr<Loader>> ranks;
    for (int64_t left = pick(1, 4), first = 0; left > 0; --left) {
      const int64_t rows = left == 1 ? options.batch_size - first : pick(0, options.batch_size - first);
      ranks.push_back(std::make_unique<Loader>(*dataset, only_rows(options, first, rows)));
      first += rows;
    }
    for (int step = 0; step < 5; ++step) {
      Values joined;
      for (const auto& rank : ranks) std::ranges::copy(take(*rank), std::back_inserter(joined));
      RC_ASSERT(joined == take(whole));
    }
  }));
}

TEST_F(LoaderTest, ResumingAtAPositionContinuesTheOrder) {
  const auto dataset = open_sequences(source());
  EXPECT_TRUE(rc::check([&] {
    LoaderOptions options = whole_batches(pick(1, 30), true);
    options.seed = *rc::gen::arbitrary<uint64_t>();
    Loader uninterrupted(*dataset, options);
    options.start = std::ssize(take(uninterrupted, static_cast<int>(pick(0, 6))));
    Loader resumed(*dataset, options);
    RC_ASSERT(take(resumed, 3) == take(uninterrupted, 3));
  }));
}

TEST_F(LoaderTest, AnErrorComesWithTheBatchThatHoldsTheBadSample) {
  const auto dataset = open_sequences(source("a.h5", 14));  // Sample 6 predicts token 14.
  Loader loader(*dataset, whole_batches(3, false));
  EXPECT_EQ(take(loader, 2), count_up(6));
  for (int call = 0; call < 2; ++call) {
    EXPECT_TRUE(fails(Category::data, {"token 14", "index 14"}, [&] { loader.next(); }));
  }
}

TEST_F(LoaderTest, ReusesAFewBuffersButNeverTheOneInUse) {
  const auto dataset = open_sequences(source());
  Loader loader(*dataset, whole_batches(1, false));
  std::set<const int32_t*> buffers;
  for (int step = 0; step < kSamples; ++step) {
    const HostBatch& batch = loader.next();
    std::this_thread::sleep_for(std::chrono::milliseconds(2));  // Lets it run as far ahead as it will.
    EXPECT_EQ(batch.rows[0].inputs[0], 2 * step);
    buffers.insert(batch.rows[0].inputs.data());
  }
  EXPECT_LE(buffers.size(), 4U);
}

TEST_F(LoaderTest, SeveralRunAtOnce) {
  const auto train = open_sequences(source("packed.h5"));
  const auto eval = open_sequences(source("packed.h5"));
  Loader first(*train, whole_batches(kSamples, true));
  Loader second(*train, whole_batches(kSamples, false));
  Loader third(*eval, whole_batches(kSamples, false));
  for (int epoch = 0; epoch < 50; ++epoch) {
    ASSERT_EQ(take(first), epoch_of(kSamples, 5, epoch));
    ASSERT_EQ(take(second), count_up(kSamples));
    ASSERT_EQ(take(third), count_up(kSamples));
  }
}

// Counts its reads, each of which takes a millisecond or more.
class SlowDataset final : public Dataset {
 public:
  explicit SlowDataset(const SequenceSource& source) : samples_(open_sequences(source)) {}

  SampleFormat format() const override { return samples_->format(); }
  const std::vector<MixedSource>& sources() const override { return samples_->sources(); }
  std::string description() const override { return samples_->description(); }
  const std::string& first_file() const override { return samples_->first_file(); }

  void read_words(int64_t /*sample*/, std::span<int32_t> /*inputs*/, std::span<int32_t> /*targets*/,
                  std::optional<Draw> /*draw*/) const override {
    ++reads;
    reads.notify_all();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  mutable std::atomic<int64_t> reads = 0;

 private:
  std::unique_ptr<Dataset> samples_;
};

TEST_F(LoaderTest, StopsInTheMiddleOfABatch) {
  constexpr int64_t kBatch = 100'000;
  const SlowDataset dataset(source());
  std::optional<Loader> loader(std::in_place, dataset, whole_batches(kBatch, true));
  dataset.reads.wait(0);
  loader.reset();
  EXPECT_LT(dataset.reads, kBatch);
}

TEST_F(LoaderTest, ThreadsThatShareALargeBatchKeepItsOrderAndItsFirstError) {
  constexpr int64_t kLength = 4096;
  constexpr int64_t kRows = 600;
  Values tokens(2 * kRows * kLength + 1);
  for (int64_t i = 0; i < std::ssize(tokens); ++i) tokens[i] = 2 * (i / kLength);
  write_array("long.h5", {.values = tokens});
  const auto dataset =
      open_sequences({.files = {"long.h5"}, .seq_len = kLength, .vocabulary = 2 * kRows + 400});
  Loader loader(*dataset, whole_batches(kRows, false));
  EXPECT_EQ(take(loader), count_up(kRows));
  EXPECT_TRUE(fails(Category::data, {"token 1600"}, [&] { loader.next(); }));
}

}  // namespace
}  // namespace lockstep
