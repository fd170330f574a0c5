#include <cstddef>

#include <xxhash.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/data_parallel.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/arithmetic.h>
#include <lockstep/kernels/ops/shape/columns.h>
#include <lockstep/kernels/ops/update/exact.h>
#include <lockstep/kernels/ops/update/update.h>
#include <lockstep/optim/bucket_update.h>
#include <lockstep/optim/optimizer.h>

namespace lockstep {
namespace {

static_assert(offsetof(UpdateState, loss_gradient) == 0);

// As in torch.amp.GradScaler.
constexpr float kInitialLossScale = 65536;
constexpr int32_t kGrowthInterval = 2000;

// One word of an UpdateState.
Tensor field_of(Graph& graph, const StateRef& state, size_t offset, DType dtype) {
  return {graph, StateRef{state.state, state.offset + offset, {dtype, {1}}}};
}

Tensor is_skipped(Graph& graph, const StateRef& state) {
  return field_of(graph, state, offsetof(UpdateState, skip), DType::i32);
}

// Beside the op that makes a value, the one that stores it shares its pass over memory.
void bring_last_node_forward(Graph& graph) {
  const auto last = std::prev(graph.nodes.end());
  auto place = last;
  while (place != graph.nodes.begin() && !graph.conflict(*std::prev(place), *last)) --place;
  std::rotate(place, last, graph.nodes.end());
}

Tensor update_count(Graph& graph, const StateRef& state) {
  return cast(field_of(graph, state, offsetof(UpdateState, updates), DType::i32), DType::f32);
}

Tensor copy_of(Tensor x) {
  return record(Cast(x.dtype()), {x})[0];
}

}  // namespace

Optimizer::Optimizer(const OptimizerConfig& config, const Options& options, const ParameterStore& store,
                     const ParameterStore& statistics, StateTable& states)
    : config_(config),
      store_(store),
      statistics_(statistics),
      rules_{.clip_norm = config.clip_norm,
             .nominal_targets = static_cast<float>(options.nominal_targets),
             .growth_interval = store.working().state.spec.dtype == DType::f16 ? kGrowthInterval : 0,
             .max_skipped = options.max_skipped},
      gradients_(store.add_gradients(states)),
      settled_statistics_(statistics.add_optimizer_state(states, "settled statistics")) {
  for (size_t i = 0; i < store.buckets().size(); ++i) {
    const Bucket& bucket = store.buckets()[i];
    lasting_.push_back({std::string(kWeightKind), &store, i, store.master().own(bucket)});
    const auto add_buffer = [&](std::string_view kind, DType dtype) {
      const StateRef own = states.add(fmt::format("{} from {}", kind, bucket.name),
                                      {dtype, {bucket.updated.count}}, State::Use::optimizer);
      return lasting_.emplace_back(LastingPart{std::string(kind), &store, i, own}).own;
    };
    Buffers& buffers = buffers_.emplace_back();
    if (config.ema_decay) buffers.average = add_buffer(kAverageKind, DType::f32);
    if (!bucket.group) continue;
    for (const std::string& kind : config.groups[*bucket.group].method.rule.state)
      buffers.state.push_back(add_buffer(kind, config.state_precision));
  }
  for (size_t i = 0; i < statistics.buckets().size(); ++i)
    lasting_.push_back(
        {std::string(kWeightKind), &statistics, i, statistics.master().own(statistics.buckets()[i])});
  while (group_states_.size() < config.groups.size())
    group_states_.push_back(states.add("update state", update_state_spec()));
}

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

void Optimizer::complete_gradients(Graph& graph) const {
  for (const Bucket& bucket : store_.buckets()) {
    const ModuleScope inside(graph, "the gradients from " + bucket.name);
    for (const Axis& ranks : bucket.groups_where(Placement::Kind::partial)) {
      const Tensor own(graph, gradients_.own(bucket));
      gradients_.is_bitwise ? add_in_order(own, all_gather(own, ranks), Write::replace)
                            : sum_in_place(own, ranks);
    }
  }
}

// The loss sum, the target count and the gradients' sum of squares. They come from one all-reduce, so every
// rank has the same bits and takes the same decision.
Tensor Optimizer::sum_over_the_job(Graph& graph, Tensor totals, const Mesh& mesh) const {
  const ModuleScope inside(graph, "the loss and the gradient norm");
  const Tensor sums = zeros(graph, {DType::f32, {3}});
  if (totals) copy_into(sums.part(0, {2}), totals);
  for (const Bucket& bucket : store_.buckets()) {
    if (bucket.owned.count == 0 || gradients_.is_bitwise) continue;
    record_into({sums.part(2, {1})}, Write::accumulate, SumSquares(),
                {{graph, gradients_.part(bucket, bucket.owned)}});
  }
  sum_in_place(sums, mesh.everyone);
  if (gradients_.is_bitwise) copy_into(sums.part(2, {1}), exact_sum_of_squares(graph, mesh));
  return sums;
}

// Parameters and ranks' parts all start at whole blocks, so the blocks are the same on any layout.
Tensor Optimizer::exact_sum_of_squares(Graph& graph, const Mesh& mesh) const {
  Value words = graph.values[zeros(graph, {DType::f32, {BinSquares::kBins, 2}}).id()];
  words.spec.dtype = DType::i32;
  const Tensor bins(graph, graph.add_value(words));
  for (const Bucket& bucket : store_.buckets()) {
    if (bucket.owned.count > 0)
      record_into({bins}, Write::accumulate, BinSquares(), {{graph, gradients_.part(bucket, bucket.owned)}});
  }
  return record(SumBins(), {all_gather(bins, mesh.everyone)})[0];
}

void Optimizer::record_update(Tensor learning_rate, Tensor limits, Tensor totals, const Mesh& mesh) const {
  Graph& graph = learning_rate.graph();
  complete_gradients(graph);
  const Tensor sums = sum_over_the_job(graph, totals, mesh);

  const ModuleScope inside(graph, "the optimizer");
  for (size_t i = 0; i < group_states_.size(); ++i) {
    const ParameterGroup& group = config_.groups[i];
    UpdateRules rules = rules_;
    if (group.method.adam)
      std::tie(rules.beta1, rules.beta2) = std::pair(group.method.adam->beta1, group.method.adam->beta2);
    record_into({{graph, group_states_[i]}}, Write::accumulate, DecideUpdate(rules),
                {sums.part(0, {2}), sums.part(2, {1}),
                 group.lr_factor == 1 ? learning_rate : learning_rate * group.lr_factor, limits});
  }
  for (size_t i = 0; i < store_.buckets().size(); ++i) {
    if (store_.buckets()[i].group) update_bucket(graph, i);
  }
  if (config_.ema_decay) update_average(graph);
  if (!statistics_.buckets().empty()) settle_statistics(graph);
}

// A skipped step leaves the widened state as it was, which then rounds to itself.
void Optimizer::update_bucket(Graph& graph, size_t index) const {
  const Bucket& bucket = store_.buckets()[index];
  const std::vector<StateRef>& stored = buffers_[index].state;
  std::vector<Tensor> kept{{graph, store_.master().own(bucket)}};
  for (const StateRef& buffer : stored) kept.push_back(cast(Tensor(graph, buffer), DType::f32));
  apply_method(graph, index, kept);
  const Tensor updates = field_of(graph, state(), offsetof(UpdateState, updates), DType::i32);
  for (size_t i = 0; config_.state_precision != DType::f32 && i < stored.size(); ++i) {
    // Ranks that hold the same elements draw the same numbers.
    const RoundStochastically round(XXH64(bucket.name.data(), bucket.name.size(), i), bucket.updated.first);
    record_into({{graph, stored[i]}}, Write::replace, round, {kept[i + 1], updates});
  }
}

void Optimizer::apply_method(Graph& graph, size_t index, std::vector<Tensor> kept) const {
  const Bucket& bucket = store_.buckets()[index];
  const ParameterGroup& group = config_.groups[*bucket.group];
  const StateRef& state = group_states_[*bucket.group];
  const float weight_decay = bucket.has_matrices || group.decays_vectors ? group.weight_decay : 0;
  const Tensor gradient(graph, gradients_.own(bucket));

  if (std::optional<AdamWOptions> adam = group.method.adam) {
    adam->weight_decay = weight_decay;
    kept.emplace_back(graph, store_.working().own(bucket));
    record_into(kept, Write::accumulate, AdamW(*adam, kept.back().dtype()), {gradient, {graph, state}});
    return;
  }

  BucketUpdate update(store_, index);
  update.weight = kept[0];
  update.state.assign(kept.begin() + 1, kept.end());
  update.gradient = gradient * field_of(graph, state, offsetof(UpdateState, gradient_factor), DType::f32);
  update.learning_rate = field_of(graph, state, offsetof(UpdateState, learning_rate), DType::f32);
  update.count =
      maximum(update_count(graph, state), 1);  // a rule may divide by it, even if the step is skipped
  update.weight_decay = weight_decay;
  group.method.rule.apply(update);

  update.state.resize(kept.size() - 1);
  std::vector<Tensor> revised{update.weight};
  revised.insert(revised.end(), update.state.begin(), update.state.end());
  for (Tensor& value : revised) {
    update.check_vector(value, "a new weight or state");
    const auto holds_it = [&](Tensor old) {
      return graph.values[old.id()].storage == graph.values[value.id()].storage;
    };
    if (std::ranges::any_of(kept, holds_it)) value = copy_of(value);  // before that is overwritten
  }
  for (size_t i = 0; i < kept.size(); ++i) {
    assign_unless(is_skipped(graph, state), kept[i], revised[i]);
    bring_last_node_forward(graph);
  }
  refresh_working_copy(graph, bucket);
}

// As in torch.optim.swa_utils.AveragedModel, the first update's weights start the average.
void Optimizer::update_average(Graph& graph) const {
  const Tensor rate = if_else(is_skipped(graph, state()), 0,
                              maximum(equal(update_count(graph, state()), 1), 1 - *config_.ema_decay));
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Tensor average(graph, *buffers_[i].average);
    copy_into(average, (Tensor(graph, store_.master().own(store_.buckets()[i])) - average) * rate,
              Write::accumulate);
  }
}

void Optimizer::settle_statistics(Graph& graph) const {
  const Tensor live(graph, statistics_.master().state);
  const Tensor settled(graph, settled_statistics_.state);
  assign_unless(is_skipped(graph, state()), settled, live);
  copy_into(live, settled);
}

void Optimizer::record_swap(Graph& graph) const {
  const ModuleScope inside(graph, "the weights' average");
  for (size_t i = 0; i < buffers_.size(); ++i) {
    const Bucket& bucket = store_.buckets()[i];
    const Tensor weight(graph, store_.master().own(bucket));
    const Tensor average(graph, buffers_[i].average.value());
    const Tensor former_weight = copy_of(weight);
    copy_into(weight, average);
    copy_into(average, former_weight);
    refresh_working_copy(graph, bucket);
  }
}

void Optimizer::refresh_working_copy(Graph& graph, const Bucket& bucket) const {
  if (store_.working().state.spec.dtype != DType::f32)
    copy_into({graph, store_.working().own(bucket)}, {graph, store_.master().own(bucket)});
}

}  // namespace lockstep
