#pragma once

#include <lockstep/core/record.h>
#include <lockstep/kernels/update_math.h>
#include <lockstep/optim/parameter_store.h>

namespace lockstep {

/// AdamW with global-norm clipping and, for FP16, dynamic loss scaling. It decides everything on the device.
class Optimizer {
 public:
  struct Options {
    AdamWOptions adamw;
    float clip_norm = 0;          ///< 0 for no clipping.
    int64_t nominal_targets = 1;  ///< In a global batch with nothing masked.
    int32_t max_skipped = 0;      ///< See UpdateRules.
  };

  Optimizer(const Options& options, const ParameterStore& store, StateTable& states);

  const FlatBuffer& gradients() const { return gradients_; }
  const FlatBuffer& first_moment() const { return first_moment_; }
  const FlatBuffer& second_moment() const { return second_moment_; }

  /// Holds an UpdateState, which must be `initial_state()` before the first step.
  const StateRef& state() const { return state_; }
  UpdateState initial_state() const;

  /// The state that carries on from `saved`, of which only the scale and the counts are used.
  UpdateState resumed_state(const UpdateState& saved) const;

  /// What seeds the backward pass from a sum of losses.
  StateRef loss_gradient() const { return state_.part(0, {1}); }

  /// Records the update of this rank's own parts, whose gradients have been summed over the data-parallel
  /// ranks. `totals` holds a replica's loss sum and target count on one of its ranks, and is absent on the
  /// others.
  void record_update(Tensor learning_rate, Tensor totals, const Mesh& mesh) const;

 private:
  void complete_gradients(Graph& graph, const Mesh& mesh) const;
  Tensor sum_over_the_job(Graph& graph, Tensor totals, const Mesh& mesh) const;

  const ParameterStore& store_;
  AdamWOptions adamw_;
  UpdateRules rules_;
  FlatBuffer gradients_;
  FlatBuffer first_moment_;
  FlatBuffer second_moment_;
  StateRef state_;
};

}  // namespace lockstep
