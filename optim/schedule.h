#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include <lockstep/core/settings/settings.h>

namespace lockstep {

/// A linear warm-up from 0 to the peak rate, then a decay. docs/reference/config.md has the formulas.
struct Schedule {
  enum class Type { constant, linear, cosine, warmup_stable_decay, step, exponential, one_cycle, plateau };

  /// Reads the config's section `schedule`.
  static Schedule read(const Settings& settings);

  bool ends_at_decay_steps() const {
    return type != Type::constant && type != Type::step && type != Type::exponential && type != Type::plateau;
  }

  Type type = Type::constant;
  int64_t warmup_steps = 0;
  double min_lr = 0;
  /// The step that reaches `min_lr`. If the config leaves it out, the trainer puts the run's length here.
  std::optional<int64_t> decay_steps;
  /// The length of warmup-stable-decay's final linear decay: by default a fifth of `decay_steps`, rounded
  /// up. It never starts before the warm-up ends.
  std::optional<int64_t> cooldown_steps;

  // These are named as in torch.optim.lr_scheduler.
  int64_t step_size = 1;
  double gamma = 0.1;  ///< Also a plateau's `factor`.
  double pct_start = 0.3;
  double div_factor = 25;
  double final_div_factor = 1e4;
  int64_t patience = 10;
  double threshold = 1e-4;
  int64_t cooldown = 0;
};

/// What a plateau schedule has made of the evaluations so far.
struct Plateau {
  Plateau after(double eval_loss, const Schedule& schedule) const;

  double best = std::numeric_limits<double>::infinity();
  int64_t bad_evaluations = 0;
  int64_t cooldown_left = 0;
  int64_t cuts = 0;

  bool operator==(const Plateau&) const = default;
};

/// The rate of `step`, which counts from 1. A type that `ends_at_decay_steps` needs that.
double learning_rate(const Schedule& schedule, double peak, int64_t step, const Plateau& plateau = {});

}  // namespace lockstep
