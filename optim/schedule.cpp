#include <algorithm>
#include <cmath>
#include <numbers>

#include <lockstep/core/base/error.h>
#include <lockstep/optim/method.h>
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

double along_cosine(double from, double to, double progress) {
  return std::lerp(to, from, (1 + std::cos(std::numbers::pi * progress)) / 2);
}

double one_cycle_rate(const Schedule& schedule, double peak, int64_t step) {
  const double first = peak / schedule.div_factor;
  const auto length = static_cast<double>(schedule.decay_steps.value());
  const double turn = schedule.pct_start * length;
  const double now = std::min(static_cast<double>(step), length);
  if (now < turn) return along_cosine(first, peak, (now - 1) / (turn - 1));
  return along_cosine(peak, first / schedule.final_div_factor, (now - turn) / (length - turn));
}

void read_keys_of_type(const Settings& settings, Schedule& schedule) {
  using enum Schedule::Type;
  // All are checked, but a default is noted only where it counts.
  const auto read = [&]<class T>(const Key& key, T& value, Bounds bounds, bool is_used) {
    value = is_used ? settings.get<T>(key, value, bounds) : settings.get_unrecorded<T>(key, value, bounds);
  };
  const Schedule::Type type = schedule.type;
  read(about("step_size", "`step`: the steps between cuts", "required"), schedule.step_size, at_least(1),
       false);
  read(about("gamma",
             "`step`: multiplies the rate at each cut. `exponential` needs it, and cuts at every step"),
       schedule.gamma, above(0).at_most(1), type == step);
  read(about("pct_start", "`one_cycle`: the share of `decay_steps` in which the rate rises"),
       schedule.pct_start, at_least(0).below(1), type == one_cycle);
  read(about("div_factor", "`one_cycle`: the peak rate over the first"), schedule.div_factor, at_least(1),
       type == one_cycle);
  read(about("final_div_factor", "`one_cycle`: the first rate over the last"), schedule.final_div_factor,
       at_least(1), type == one_cycle);
  double factor = 0.1;
  read(about("factor", "`plateau`: multiplies the rate when the evaluation loss stalls"), factor,
       above(0).below(1), type == plateau);
  if (type == plateau) schedule.gamma = factor;
  read(about("patience", "`plateau`: the evaluations without progress that it lets pass"), schedule.patience,
       at_least(0), type == plateau);
  read(about("threshold", "`plateau`: the least relative fall that counts as progress"), schedule.threshold,
       at_least(0).below(1), type == plateau);
  read(about("cooldown", "`plateau`: the evaluations that it ignores after a cut"), schedule.cooldown,
       at_least(0), type == plateau);
  if (type == step && !settings.has("step_size"))
    settings.refuse_missing("step_size", "It is the steps between cuts.");
  if (type == exponential && !settings.has("gamma"))
    settings.refuse_missing("gamma", "Each step multiplies the rate by it.");
}

}  // namespace

Schedule Schedule::read(const Settings& settings) {
  Schedule schedule;
  schedule.type = settings.choice<Type>(about("type", "How the rate changes after the warm-up"),
                                        {{"constant", Type::constant},
                                         {"linear", Type::linear},
                                         {"cosine", Type::cosine},
                                         {"wsd", Type::warmup_stable_decay},
                                         {"warmup_stable_decay", Type::warmup_stable_decay},
                                         {"step", Type::step},
                                         {"exponential", Type::exponential},
                                         {"one_cycle", Type::one_cycle},
                                         {"plateau", Type::plateau}},
                                        schedule.type);
  schedule.warmup_steps = settings.get<int64_t>(
      about("warmup_steps", "The rate rises linearly over these. They may outlast the run"),
      schedule.warmup_steps, at_least(0));
  schedule.min_lr =
      settings.get<double>(about("min_lr", "The rate that the decay ends at"), schedule.min_lr, kFactor);
  schedule.decay_steps = settings.find<int64_t>(
      about("decay_steps", "The step that reaches `min_lr`", "the first run's length"), at_least(1));
  schedule.cooldown_steps = settings.find<int64_t>(
      about("cooldown_steps", "`wsd`: the length of the final decay", "a fifth of `decay_steps`, rounded up"),
      at_least(1));
  read_keys_of_type(settings, schedule);
  return schedule;
}

Plateau Plateau::after(double eval_loss, const Schedule& schedule) const {
  Plateau next = *this;
  const bool is_better = eval_loss < best * (1 - schedule.threshold);
  if (is_better) next.best = eval_loss;
  next.bad_evaluations = is_better || cooldown_left > 0 ? 0 : bad_evaluations + 1;
  next.cooldown_left = std::max<int64_t>(cooldown_left - 1, 0);
  return next.bad_evaluations > schedule.patience ? Plateau{next.best, 0, schedule.cooldown, cuts + 1} : next;
}

double learning_rate(const Schedule& schedule, double peak, int64_t step, const Plateau& plateau) {
  expect(step >= 1, "steps count from 1");
  if (schedule.type == Schedule::Type::one_cycle) return one_cycle_rate(schedule, peak, step);
  if (step <= schedule.warmup_steps) return peak * ratio(step, schedule.warmup_steps);
  if (schedule.type == Schedule::Type::constant) return peak;
  if (!schedule.ends_at_decay_steps()) {
    const int64_t interval = schedule.type == Schedule::Type::step ? schedule.step_size : 1;
    const int64_t cuts = schedule.type == Schedule::Type::plateau
                             ? plateau.cuts
                             : (step - schedule.warmup_steps - 1) / interval;
    return std::max(peak * std::pow(schedule.gamma, cuts), schedule.min_lr);
  }

  expect(schedule.decay_steps.has_value(), "a decaying schedule knows where it ends");
  const int64_t end = *schedule.decay_steps;
  const int64_t start = decay_start(schedule, end);
  if (step >= end) return schedule.min_lr;
  if (step <= start) return peak;

  const double progress = ratio(step - start, end - start);
  if (schedule.type == Schedule::Type::cosine) return along_cosine(peak, schedule.min_lr, progress);
  return std::lerp(schedule.min_lr, peak, 1 - progress);
}

}  // namespace lockstep
