#include <cmath>
#include <vector>

#include <gtest/gtest.h>

#include <lockstep/optim/schedule.h>

namespace lockstep {
namespace {

using Type = Schedule::Type;

/// Compares the rates of steps 1, 2, ... at a peak of 10.
void expect_rates(const Schedule& schedule, const std::vector<double>& rates) {
  int64_t step = 0;
  for (const double rate : rates) {
    ++step;
    EXPECT_NEAR(learning_rate(schedule, 10, step), rate, 1e-12) << "step " << step;
  }
}

TEST(Schedule, Constant) {
  expect_rates({}, {10, 10});
  expect_rates({.warmup_steps = 4, .min_lr = 1, .decay_steps = 5}, {2.5, 5, 7.5, 10, 10, 10});
}

TEST(Schedule, Linear) {
  expect_rates({Type::linear, 2, 2, 6}, {5, 10, 8, 6, 4, 2, 2});
  expect_rates({Type::linear, 0, 0, 4}, {7.5, 5, 2.5, 0, 0});
}

TEST(Schedule, Cosine) {
  const double swing = 4 * std::sqrt(0.5);
  expect_rates({Type::cosine, 2, 2, 6}, {5, 10, 6 + swing, 6, 6 - swing, 2, 2, 2});
}

TEST(Schedule, WarmupStableDecay) {
  expect_rates({Type::warmup_stable_decay, 2, 1, 7, 3}, {5, 10, 10, 10, 7, 4, 1, 1});
}

TEST(Schedule, TheCooldownDefaultsToAFifthRoundedUp) {
  expect_rates({Type::warmup_stable_decay, 0, 0, 5}, {10, 10, 10, 10, 0});
  expect_rates({Type::warmup_stable_decay, 0, 0, 6}, {10, 10, 10, 10, 5, 0});
}

TEST(Schedule, TheCooldownWaitsForTheWarmUp) {
  expect_rates({Type::warmup_stable_decay, 2, 0, 4, 100}, {5, 10, 5, 0});
}

TEST(Schedule, AWarmUpLongerThanTheRunIsNotCutShort) {
  for (const Type type : {Type::linear, Type::cosine, Type::warmup_stable_decay}) {
    expect_rates({type, 4, 1, 2}, {2.5, 5, 7.5, 10, 1});
    expect_rates({type, 2, 1, 2}, {5, 10, 1});
  }
}

}  // namespace
}  // namespace lockstep
