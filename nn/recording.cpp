#include <lockstep/kernels/ops.h>
#include <lockstep/nn/recording.h>

namespace lockstep {
namespace {

void add_side_term(const Scope& scope, std::string_view name, Tensor values, bool is_loss, Where where) {
  Recording& recording = Recording::of(scope);
  if (!recording.sum_side_term) return;
  if (values.graph().origin.backward)
    refuse_call(values.graph(), "a side term", "a gradient rule cannot add one", where);
  const Tensor sum = recording.sum_side_term(is_loss ? values : detach(values), where);
  sum.graph().side_terms.push_back({sum.id(), narrow<int>(recording.side_terms.names.size()), is_loss});
  recording.side_terms.names.emplace_back(name);
}

}  // namespace

const StateRef& Constants::declare(StateTable& states, const std::string& name, const TensorSpec& spec,
                                   std::function<void(void*)> fill) {
  const auto [table, is_new] = tables_.try_emplace(name + " " + to_string(spec));
  if (is_new) table->second = {states.add(table->first, spec), std::move(fill)};
  return table->second.state;
}

Recording::Recording(Blueprint& blueprint, StateTable& states, Constants& constants)
    : blueprint_(blueprint), states_(states), constants_(constants), anchor_(graph.anchor()) {
  expect(blueprint.recording == nullptr, "a model records one graph at a time");
  for (const ParameterSpec& spec : blueprint.parameters) {
    const Tensor value =
        parameters.emplace_back(Tensor::empty(graph, spec.held_as(blueprint.options.precision)));
    const bool is_trained = !spec.leader().is_frozen && !spec.leader().is_statistic;
    graph.parameters.push_back({value.id(), is_trained, spec.placement, spec.placement.kind});
  }
  blueprint.recording = this;
}

Recording::AsFrozen::AsFrozen(Recording& recording)
    : recording_(recording),
      dropout_counters_(std::exchange(recording.dropout_counters, {})),
      sum_side_term_(std::exchange(recording.sum_side_term, nullptr)) {
  recording.uses_adapters = false;
}

Recording::AsFrozen::~AsFrozen() {
  recording_.dropout_counters = dropout_counters_;
  recording_.sum_side_term = std::move(sum_side_term_);
  recording_.uses_adapters = true;
}

Recording& Recording::of(const Scope& scope) {
  Recording* recording = scope.blueprint().recording;
  if (recording == nullptr) fail(Category::config, "{} is used outside a forward pass", scope.path());
  return *recording;
}

Tensor Recording::own_part(Tensor by_token) const {
  const Axis& ranks = blueprint_.options.context;
  if (!by_token || ranks.size() == 1) return by_token;
  Shape shape = by_token.shape();
  int64_t& tokens = shape[shape[0] == 1 ? 1 : 0];
  tokens = exact_div(tokens, ranks.size());
  return by_token.part(ranks.index * element_count(shape), shape);
}

DropoutSite Recording::use(DropoutSite site) {
  if (used_sites_.contains(site.id)) site.id = std::max(blueprint_.dropout_sites, *used_sites_.rbegin() + 1);
  if (site.id >= 65536)
    fail(Category::config, "the model applies dropout in more than 65536 places");  // ids have 16 bits
  used_sites_.insert(site.id);
  return site;
}

Tensor Recording::constant(const std::string& name, const TensorSpec& spec, std::function<void(void*)> fill) {
  return {GraphAnchor::graph_at(anchor_), constants_.declare(states_, name, spec, std::move(fill))};
}

Tensor Recording::state(const Scope& layer, const TensorSpec& spec) {
  // A layer that is called several times in a pass, as a shared block is, has a state for each call.
  const int call = calls_[layer.path()]++;
  return constant(fmt::format("state {} of {}", call, layer.path()), spec, nullptr);
}

void Recording::add_expert_load(Tensor counts, std::optional<size_t> statistic,
                                std::function<Tensor(Tensor, Tensor)> revise) {
  const Range words{std::ssize(side_terms.names), counts.size(0)};
  counts.graph().side_terms.push_back({counts.id(), narrow<int>(words.first)});
  side_terms.names.resize(words.end());
  side_terms.loads.push_back({words, statistic, std::move(revise)});
}

void Scope::add_loss(std::string_view name, Tensor values, Where where) const {
  add_side_term(*this, name, values, /*is_loss=*/true, where);
}

void Scope::add_metric(std::string_view name, Tensor values, Where where) const {
  add_side_term(*this, name, values, /*is_loss=*/false, where);
}

}  // namespace lockstep
