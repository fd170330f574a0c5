#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/optim/optimizer_config.h>
#include <lockstep/optim/parameter_store.h>

namespace lockstep {

/// This rank's own part of one bucket, in one of the things that a checkpoint holds.
struct LastingPart {
  const Bucket& bucket() const { return store->buckets()[index]; }

  /// Some elements of the bucket, which must be among this rank's own.
  StateRef part(Range elements) const {
    return own.part(elements.first - bucket().updated.first, {elements.count});
  }

  std::string kind;  ///< kWeightKind, kAverageKind, or a name that an UpdateRule gives its state.
  const ParameterStore* store;
  size_t index;
  StateRef own;
};

/// Ends a step: global-norm clipping, dynamic loss scaling for FP16, each group's method, and the weights'
/// average. It decides everything on the device.
class Optimizer {
 public:
  struct Options {
    int64_t nominal_targets = 1;  ///< In a global batch with nothing masked.
    int32_t max_skipped = 0;      ///< See UpdateRules.
  };

  /// All arguments but the options must outlive it.
  Optimizer(const OptimizerConfig& config, const Options& options, const ParameterStore& store,
            const ParameterStore& statistics, StateTable& states);

  const FlatBuffer& gradients() const { return gradients_; }

  /// What a checkpoint must hold: the master weights, the statistics and the optimizer's own state.
  const std::vector<LastingPart>& lasting() const { return lasting_; }

  /// The statistics as the last step that was not skipped left them. They must start as the store's.
  const FlatBuffer& settled_statistics() const { return settled_statistics_; }

  /// Each group has an UpdateState, which must be `initial_state()` before the first step. They differ only
  /// in what follows from the rate and the betas.
  const std::vector<StateRef>& group_states() const { return group_states_; }
  const StateRef& state() const { return group_states_[0]; }
  UpdateState initial_state() const;

  /// The state that carries on from `saved`, of which only the scale and the counts are used.
  UpdateState resumed_state(const UpdateState& saved) const;

  /// What seeds the backward pass from a sum of losses.
  StateRef loss_gradient() const { return state().part(0, {1}); }

  /// Records the update of this rank's own parts, whose gradients have been summed over the data-parallel
  /// ranks. `totals` holds a replica's loss sum and target count on one of its ranks, and is absent on the
  /// others.
  void record_update(Tensor learning_rate, Tensor limits, Tensor totals, const Mesh& mesh) const;

  /// Records the exchange of the weights with their average. Doing it again undoes it.
  void record_swap(Graph& graph) const;

 private:
  /// Of one bucket's own part.
  struct Buffers {
    std::vector<StateRef> state;
    std::optional<StateRef> average;
  };

  void complete_gradients(Graph& graph) const;
  Tensor sum_over_the_job(Graph& graph, Tensor totals, const Mesh& mesh) const;
  Tensor exact_sum_of_squares(Graph& graph, const Mesh& mesh) const;
  void update_bucket(Graph& graph, size_t index) const;
  /// Revises the weights and the FP32 state, which are `kept` in that order.
  void apply_method(Graph& graph, size_t index, std::vector<Tensor> kept) const;
  void update_average(Graph& graph) const;
  void settle_statistics(Graph& graph) const;
  void refresh_working_copy(Graph& graph, const Bucket& bucket) const;

  const OptimizerConfig& config_;
  const ParameterStore& store_;
  const ParameterStore& statistics_;
  UpdateRules rules_;
  FlatBuffer gradients_;
  FlatBuffer settled_statistics_;
  std::vector<Buffers> buffers_;
  std::vector<StateRef> group_states_;
  std::vector<LastingPart> lasting_;
};

}  // namespace lockstep
