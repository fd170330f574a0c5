#include <lockstep/distributed/health/roll_call.h>
#include <lockstep/train/slow_ranks.h>

#include "support/failure.h"

namespace lockstep {
namespace {

using activity::Depends;

constexpr Seconds kTimeout{10};
const Whereabouts kWaiting{Seconds(11), 7, Depends::on_others, "all_reduce in lm_head"};

std::optional<Error> diagnose(const std::vector<std::optional<Whereabouts>>& answers) {
  return diagnose_stall(answers, std::vector<std::string>{"a", "b", "c"}, kTimeout);
}

TEST(RollCall, ASilentRankIsNamedWithWhereTheOthersWait) {
  const Error error = diagnose({std::nullopt, kWaiting, Whereabouts::decode(kWaiting.encode())}).value();
  EXPECT_EQ(error.rank, 0);
  EXPECT_EQ(error.step, 7);
  EXPECT_TRUE(
      mentions(error, "rank 0 on a does not respond\nranks 1, 2: at step 7 in all_reduce in lm_head\n"));
}

TEST(RollCall, ARankAtItsOwnWorkIsAwaitedOnlyWhileItMakesProgress) {
  const auto reading_for = [](double seconds) {
    return Whereabouts{Seconds(seconds), 7, Depends::on_itself, "reading"};
  };
  EXPECT_FALSE(diagnose({kWaiting, reading_for(9), kWaiting}));
  EXPECT_TRUE(
      mentions(diagnose({kWaiting, reading_for(10), kWaiting}).value(), "rank 1 on b is stuck in reading"));
}

TEST(RollCall, OfThousandsWhoseAnswersComeSlowlyOnlyTheFrozenOneIsNamed) {
  using namespace std::chrono_literals;
  constexpr int kRanks = 4096;
  constexpr int kFrozen = 2718;
  RollCall::Clock::time_point now;
  RollCall call(kRanks, now);
  for (int i = 0; i < kRanks; ++i) {
    now += i % 500 == 0 ? 3000ms : 20ms;
    ASSERT_FALSE(call.is_over(now));
    if (const int rank = i * 1021 % kRanks; rank != kFrozen) call.add(rank, kWaiting, now);
  }
  ASSERT_TRUE(call.is_over(now + 20s));
  const Error error = diagnose_stall(call.answers(), std::vector<std::string>(kRanks, "a"), kTimeout).value();
  EXPECT_TRUE(mentions(error, "rank 2718 on a does not respond\n"));
}

TEST(RollCall, NoRankIsBlamedIfAllWait) {
  const Error error = diagnose({kWaiting, kWaiting, kWaiting}).value();
  EXPECT_FALSE(error.rank);
  EXPECT_TRUE(mentions(error, "every rank is waiting"));
}

TEST(SlowRanks, OnlyARankThatStaysSlowIsReportedAndOnlyOnce) {
  SlowRanks watcher(1);
  std::vector<int> reported;
  for (int step = 0; step < 200; ++step) {
    const std::vector<double> seconds{0.10, step % 2 == 0 ? 0.5 : 0.10, 0.11, 0.2, 0.10};
    for (const SlowRanks::Finding& finding : watcher.observe(seconds, Seconds(0.5)))
      reported.push_back(finding.rank);
  }
  EXPECT_EQ(reported, std::vector{3});
}

TEST(SlowRanks, AMomentOfShortStepsProvesNothingAndStagesAreNotCompared) {
  SlowRanks brief(1);
  SlowRanks staged(2);
  for (int step = 0; step < 200; ++step) {
    EXPECT_TRUE(brief.observe({{1.6e-3, 0.6e-3}}, Seconds(2e-3)).empty());
    EXPECT_TRUE(staged.observe({{0.1, 0.1, 0.3, 0.3}}, Seconds(0.5)).empty());
  }
}

}  // namespace
}  // namespace lockstep
