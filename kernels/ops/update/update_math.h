#pragma once

#include <cmath>
#include <cstdint>

#include <lockstep/core/base/random.h>

// The arithmetic that ends a step. It runs on the device, so that the host never waits to learn a gradient
// norm, and both back ends include it.
namespace lockstep {

struct AdamWOptions {
  double beta1 = 0.9;
  double beta2 = 0.999;
  float epsilon = 1e-8F;
  float weight_decay = 0;
  bool decays_through_gradient = false;  ///< As in Adam, and not in AdamW.

  float decay_of_weight() const { return decays_through_gradient ? 0 : weight_decay; }
  float decay_in_gradient() const { return decays_through_gradient ? weight_decay : 0; }
};

struct UpdateRules {
  double beta1 = 0.9;
  double beta2 = 0.999;
  float clip_norm = 0;  ///< 0 for no clipping.
  /// The targets in a batch with none masked. Backward divides by this, which is known in advance, and
  /// `gradient_factor` corrects it to the true count once all ranks' counts are summed.
  float nominal_targets = 1;
  /// Clean steps after which the loss scale doubles. 0 keeps the scale fixed.
  int32_t growth_interval = 0;
  /// Steps in a row that may be skipped for a NaN or an infinity. One more halts the run.
  int32_t max_skipped = INT32_MAX;
};

/// A step whose loss or gradient norm is above these is dropped. With a loss of -infinity, so is a NaN.
struct UpdateLimits {
  LOCKSTEP_HOST_DEVICE bool are_passed_by(float step_loss, float step_norm) const {
    return step_loss > loss || step_norm > gradient_norm;
  }

  float loss = HUGE_VALF;
  float gradient_norm = HUGE_VALF;
};

/// Lives on the device as a tensor of 32-bit words.
struct UpdateState {
  // Carried from step to step.
  float loss_gradient;  ///< Seeds backward: loss_scale / nominal_targets.
  float loss_scale;
  int32_t clean_steps;
  int32_t updates;  ///< Adam's t: skipped steps do not count.

  // Decided for the step that has just run backward.
  int32_t skip;           ///< The gradients are not finite or there was no target: leave the weights alone.
  float gradient_factor;  ///< Unscales, averages and clips.
  float learning_rate;
  float step_size;          ///< learning_rate / (1 - beta1^t)
  float second_correction;  ///< 1 / sqrt(1 - beta2^t)

  // For the host to report.
  float loss;
  float gradient_norm;
  float targets;

  // Carried too. The host hears of a bad step only after it has queued the next, so the device must know when
  // to give up: from then on nothing changes, and the step can be replayed on the weights that it had.
  int32_t skipped_in_a_row;  ///< Not counting overflows that a lower loss scale can cure.
  int32_t halted;
};

LOCKSTEP_HOST_DEVICE inline void decide_update(UpdateState& state, const UpdateRules& rules, float loss_sum,
                                               float targets, float sum_of_squares, float learning_rate,
                                               UpdateLimits limits = {}) {
  const double unscale = targets > 0 ? 1 / (double{state.loss_gradient} * targets) : 0;
  const double norm = ::sqrt(double{sum_of_squares}) * unscale;
  // Written so that a NaN fails it too.
  const bool loss_is_finite = ::fabsf(loss_sum) < HUGE_VALF;
  const bool finite = loss_is_finite && sum_of_squares < HUGE_VALF;
  const bool scale_can_cure = loss_is_finite && rules.growth_interval > 0 && state.loss_scale > 1;
  const bool is_unwanted = limits.loss == -HUGE_VALF;
  if (!finite && !is_unwanted && !scale_can_cure && state.skipped_in_a_row++ >= rules.max_skipped)
    state.halted = 1;

  state.loss = targets > 0 ? loss_sum / targets : 0;
  state.gradient_norm = static_cast<float>(norm);
  state.targets = targets;
  state.learning_rate = learning_rate;
  const bool is_dropped = is_unwanted || (finite && limits.are_passed_by(state.loss, state.gradient_norm));
  state.skip = static_cast<int32_t>(!finite || targets == 0 || is_dropped || state.halted != 0);
  if (is_dropped || state.halted != 0) return;
  if (state.skip == 0) {
    state.skipped_in_a_row = 0;
    const double clip = rules.clip_norm > 0 ? ::fmin(1.0, rules.clip_norm / (norm + 1e-6)) : 1.0;
    const double t = ++state.updates;
    state.gradient_factor = static_cast<float>(unscale * clip);
    state.step_size = static_cast<float>(learning_rate / (1 - ::pow(rules.beta1, t)));
    state.second_correction = static_cast<float>(1 / ::sqrt(1 - ::pow(rules.beta2, t)));
  }

  if (rules.growth_interval > 0) {
    constexpr float kMaxScale = 16777216;
    if (!finite) {
      state.loss_scale = ::fmaxf(state.loss_scale / 2, 1);
      state.clean_steps = 0;
    } else if (++state.clean_steps == rules.growth_interval) {
      state.loss_scale = ::fminf(state.loss_scale * 2, kMaxScale);
      state.clean_steps = 0;
    }
    state.loss_gradient = state.loss_scale / rules.nominal_targets;
  }
}

}  // namespace lockstep
