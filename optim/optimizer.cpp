#include <cstddef>

#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/update.h>
#include <lockstep/optim/optimizer.h>

namespace lockstep {
namespace {

static_assert(offsetof(UpdateState, loss_gradient) == 0);

// As in torch.amp.GradScaler.
constexpr float kInitialLossScale = 65536;
constexpr int32_t kGrowthInterval = 2000;

Tensor segment_of(Graph& graph, const StateRef& flat, const ParameterStore::Segment& segment) {
  return {graph, flat.slice(segment.elements.first, {segment.elements.count})};
}

}  // namespace

Optimizer::Optimizer(const Options& options, const ParameterStore& store, StateTable& states)
    : store_(store),
      adamw_(options.adamw),
      rules_{.beta1 = adamw_.beta1,
             .beta2 = adamw_.beta2,
             .clip_norm = options.clip_norm,
             .nominal_targets = static_cast<float>(options.nominal_targets),
             .growth_interval = store.working().spec.dtype == DType::f16 ? kGrowthInterval : 0,
             .max_skipped = options.max_skipped},
      gradient_(store.add_companion(states, "gradients")),
      first_moment_(store.add_companion(states, "first moments")),
      second_moment_(store.add_companion(states, "second moments")),
      state_(states.add("update state", update_state_spec())) {}

UpdateState Optimizer::initial_state() const {
  return resumed_state({.loss_scale = rules_.growth_interval > 0 ? kInitialLossScale : 1});
}

UpdateState Optimizer::resumed_state(const UpdateState& saved) const {
  return {.loss_gradient = saved.loss_scale / rules_.nominal_targets,
          .loss_scale = saved.loss_scale,
          .clean_steps = saved.clean_steps,
          .updates = saved.updates,
          .skipped_in_a_row = saved.skipped_in_a_row};
}

// Each logical parameter counts once: a shard on its own rank, and a replica on the first.
Tensor Optimizer::record_sum_of_squares(Graph& graph, const Axis& tensor) const {
  const ModuleScope inside(graph, "the gradient norm");
  Tensor sum;
  for (const ParameterStore::Segment& segment : store_.segments()) {
    if (!segment.sharded && tensor.index != 0) continue;
    sum = record_into({sum}, Write::accumulate, SumSquares(), {segment_of(graph, gradient_, segment)})[0];
  }
  return sum_partials(sum, tensor);
}

void Optimizer::record_update(Tensor totals, Tensor learning_rate, const Axis& tensor) const {
  Graph& graph = totals.graph();
  const ModuleScope inside(graph, "the optimizer");
  const Tensor state(graph, state_);
  record_into({state}, Write::accumulate, DecideUpdate(rules_),
              {totals, record_sum_of_squares(graph, tensor), learning_rate});

  for (const ParameterStore::Segment& segment : store_.segments()) {
    AdamWOptions options = adamw_;
    if (!segment.decays) options.weight_decay = 0;
    const auto part = [&](const StateRef& flat) { return segment_of(graph, flat, segment); };
    record_into({part(store_.master()), part(first_moment_), part(second_moment_), part(store_.working())},
                Write::accumulate, AdamW(options, store_.working().spec.dtype), {part(gradient_), state});
  }
}

}  // namespace lockstep
