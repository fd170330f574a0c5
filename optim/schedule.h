#pragma once

#include <cstdint>
#include <optional>

namespace lockstep {

/// A linear warm-up from 0 to the peak rate, then a decay to `min_lr`.
struct Schedule {
  enum class Type { constant, linear, cosine, warmup_stable_decay };

  Type type = Type::constant;
  int64_t warmup_steps = 0;
  double min_lr = 0;
  /// The step that reaches `min_lr`. If the config leaves it out, the trainer puts the run's length here.
  std::optional<int64_t> decay_steps;
  /// The length of warmup-stable-decay's final linear decay: by default a fifth of `decay_steps`, rounded
  /// up. It never starts before the warm-up ends.
  std::optional<int64_t> cooldown_steps;
};

/// The rate of `step`, which counts from 1. Every type but `constant` needs `decay_steps`.
double learning_rate(const Schedule& schedule, double peak, int64_t step);

}  // namespace lockstep
