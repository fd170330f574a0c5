#include <cstddef>

#include <lockstep/core/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/kernels/update.h>
#include <lockstep/optim/optimizer.h>

namespace lockstep {
namespace {

static_assert(offsetof(UpdateState, loss_gradient) == 0);

// As in torch.amp.GradScaler.
constexpr float kInitialLossScale = 65536;
constexpr int32_t kGrowthInterval = 2000;

}  // namespace

Optimizer::Optimizer(const Options& options, const ParameterStore& store, StateTable& states)
    : store_(store),
      adamw_(options.adamw),
      rules_{.beta1 = adamw_.beta1,
             .beta2 = adamw_.beta2,
             .clip_norm = options.clip_norm,
             .nominal_targets = static_cast<float>(options.nominal_targets),
             .growth_interval = store.working().state.spec.dtype == DType::f16 ? kGrowthInterval : 0,
             .max_skipped = options.max_skipped},
      gradients_(store.add_gradients(states)),
      first_moment_(store.add_optimizer_state(states, "first moments")),
      second_moment_(store.add_optimizer_state(states, "second moments")),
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

void Optimizer::complete_gradients(Graph& graph, const Mesh& mesh) const {
  for (const Bucket& bucket : store_.buckets()) {
    const ModuleScope inside(graph, "the gradients from " + bucket.name);
    if (bucket.is_partial) sum_in_place({graph, gradients_.own(bucket)}, mesh.tensor);
    if (bucket.is_tied) sum_in_place({graph, gradients_.own(bucket)}, mesh.pipeline_ends());
  }
}

// The loss sum, the target count and the gradients' sum of squares. They come from one all-reduce, so every
// rank has the same bits and takes the same decision.
Tensor Optimizer::sum_over_the_job(Graph& graph, Tensor totals, const Mesh& mesh) const {
  const ModuleScope inside(graph, "the loss and the gradient norm");
  const Tensor sums = Tensor::empty(graph, {DType::f32, {3}});
  fill_with_zeros(sums);
  if (totals) copy_into(sums.part(0, {2}), totals);
  for (const Bucket& bucket : store_.buckets()) {
    if (bucket.duty.count == 0) continue;
    record_into({sums.part(2, {1})}, Write::accumulate, SumSquares(),
                {{graph, gradients_.part(bucket, bucket.duty)}});
  }
  sum_in_place(sums, mesh.everyone);
  return sums;
}

void Optimizer::record_update(Tensor learning_rate, Tensor totals, const Mesh& mesh) const {
  Graph& graph = learning_rate.graph();
  complete_gradients(graph, mesh);
  const Tensor sums = sum_over_the_job(graph, totals, mesh);

  const ModuleScope inside(graph, "the optimizer");
  const Tensor state(graph, state_);
  record_into({state}, Write::accumulate, DecideUpdate(rules_),
              {sums.part(0, {2}), sums.part(2, {1}), learning_rate});
  for (const Bucket& bucket : store_.buckets()) {
    AdamWOptions options = adamw_;
    if (!bucket.decays) options.weight_decay = 0;
    const auto own = [&](const FlatBuffer& buffer) { return Tensor(graph, buffer.own(bucket)); };
    record_into({own(store_.master()), own(first_moment_), own(second_moment_), own(store_.working())},
                Write::accumulate, AdamW(options, store_.working().state.spec.dtype),
                {own(gradients_), state});
  }
}

}  // namespace lockstep
