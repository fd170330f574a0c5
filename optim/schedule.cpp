#include <algorithm>
#include <cmath>
#include <numbers>

#include <lockstep/core/error.h>
#include <lockstep/optim/schedule.h>

namespace lockstep {
namespace {

double ratio(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// The last step at the peak rate.
int64_t decay_start(const Schedule& schedule, int64_t end) {
  if (schedule.type != Schedule::Type::warmup_stable_decay) return schedule.warmup_steps;
  const int64_t fifth = (end - 1) / 5 + 1;
  return std::max(schedule.warmup_steps, end - schedule.cooldown_steps.value_or(fifth));
}

}  // namespace

double learning_rate(const Schedule& schedule, double peak, int64_t step) {
  expect(step >= 1, "steps count from 1");
  if (step <= schedule.warmup_steps) return peak * ratio(step, schedule.warmup_steps);
  if (schedule.type == Schedule::Type::constant) return peak;

  expect(schedule.decay_steps.has_value(), "a decaying schedule knows where it ends");
  const int64_t end = *schedule.decay_steps;
  const int64_t start = decay_start(schedule, end);
  if (step >= end) return schedule.min_lr;
  if (step <= start) return peak;

  const double progress = ratio(step - start, end - start);
  const bool cosine = schedule.type == Schedule::Type::cosine;
  const double remaining = cosine ? (1 + std::cos(std::numbers::pi * progress)) / 2 : 1 - progress;
  return std::lerp(schedule.min_lr, peak, remaining);
}

}  // namespace lockstep
