#include <ranges>
#include <unordered_set>
#include <utility>

#include <lockstep/core/passes/simplify.h>
#include <lockstep/distributed/passes/tensor_parallel.h>
#include <lockstep/distributed/placement/propagation.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/elementwise/dropout.h>
#include <lockstep/kernels/ops/shape/columns.h>

namespace lockstep {
namespace {

struct RuledNode {
  const Node* node;
  std::optional<ShardingRule> rule;
};

/// The gradient of a replicated value is complete on each rank, or each has a part of it. It must not get
/// terms of both kinds, since a sum over the ranks would count the complete ones several times.
class GradientPlacements {
 public:
  GradientPlacements(const Graph& graph, const Placements& placements) : placements_(placements) {
    for (const Graph::Parameter& parameter : graph.parameters) {
      if (parameter.is_trained) trained_.insert(parameter.value);
    }
    for (const Node& node : graph.nodes) {
      if (std::ranges::any_of(node.inputs, [&](ValueId input) { return trained_.contains(input); }))
        trained_.insert(node.outputs.begin(), node.outputs.end());
    }
    if (graph.result) add(*graph.result, nullptr);
    for (const Graph::SideTerm& term : graph.side_terms) {
      if (term.is_loss) add(term.value, nullptr);
    }
  }

  bool is_partial(ValueId id) const { return causes_.contains(id) && causes_.at(id) != nullptr; }

  /// Nodes come in reverse order.
  void follow(const Node& node, const std::optional<ShardingRule>& rule) {
    for (const ValueId output : node.outputs) {
      if (!causes_.contains(output)) continue;
      const Placement::Kind kind = placements_.of(output).kind;
      const Node* cause = kind == Placement::Kind::replicated ? causes_.at(output) : &node;
      const auto exchange = rule ? rule->exchange : ShardingRule::Exchange::none;
      if (exchange == ShardingRule::Exchange::sum && cause != nullptr) refuse(*cause);
      if (exchange == ShardingRule::Exchange::fan_out) cause = nullptr;
      const size_t count = rule && kind == Placement::Kind::partial ? rule->first_addend : SIZE_MAX;
      for (size_t i = 0; i < std::min(count, node.inputs.size()); ++i) add(node.inputs[i], cause);
    }
  }

 private:
  void add(ValueId id, const Node* cause) {
    if (!trained_.contains(id)) return;
    if (placements_.of(id).kind != Placement::Kind::replicated) cause = nullptr;
    const Node* known = causes_.try_emplace(id, cause).first->second;
    if ((known == nullptr) != (cause == nullptr)) refuse(known != nullptr ? *known : *cause);
  }

  [[noreturn]] static void refuse(const Node& node) {
    throw Misplaced(node, "gives a tensor that is not sharded only a shard's part of its gradient");
  }

  const Placements& placements_;
  std::unordered_set<ValueId> trained_;              // all that depends on a trained parameter
  std::unordered_map<ValueId, const Node*> causes_;  // of partial gradients; null for the others
};

bool is_dropout(const Op& op) {
  return dynamic_cast<const Dropout*>(&op) != nullptr || dynamic_cast<const PackedDropout*>(&op) != nullptr;
}

/// For each dropout of sharded features, by its input: how many there are in all.
using ShardedDropouts = std::unordered_map<ValueId, int64_t>;

ShardedDropouts check_tensor_axis(Graph& graph) {
  Placements placements(graph, MeshAxis::tensor, "the features that a ColumnLinear shards");
  for (const Graph::Parameter& parameter : graph.parameters)
    placements.set(parameter.value, parameter.placement);

  ShardedDropouts dropouts;
  std::vector<RuledNode> followed;
  for (const Node& node : graph.nodes) {
    if (node.is_manual) continue;
    for (const ValueId output : node.outputs) {
      if (!graph.values[output].storage.is_state || node.op->is_view()) continue;
      for (const ValueId input : node.inputs) placements.require_replicated(input);
    }
    followed.push_back({&node, placements.follow(node)});
    if (!is_dropout(*node.op)) continue;
    const Placement x = placements.of(node.inputs[0]);
    if (x.kind == Placement::Kind::replicated) continue;
    const Shape& shape = graph.values[node.inputs[0]].spec.shape;
    if (x.segments.size() != 1 || x != Placement::sharded(narrow<int>(shape.size()) - 1, x.segments) ||
        x.size != shape.back())
      throw Misplaced(node, "cannot tell where its features are among all that a ColumnLinear shards");
    dropouts[node.inputs[0]] = x.segments[0].whole;
  }

  if (graph.result) placements.require_replicated(*graph.result);
  for (const ValueId count : graph.counts) placements.require_replicated(count);
  for (const Graph::SideTerm& term : graph.side_terms) placements.require_replicated(term.value);

  GradientPlacements gradients(graph, placements);
  for (const auto& last : std::views::reverse(followed)) gradients.follow(*last.node, last.rule);
  for (Graph::Parameter& parameter : graph.parameters) {
    if (gradients.is_partial(parameter.value)) parameter.gradient = Placement::Kind::partial;
  }
  return dropouts;
}

// An element's mask depends on its place among all of the features.
Graph pad_dropouts(Graph graph, const ShardedDropouts& dropouts, const Axis& tensor) {
  std::map<Storage, Value> homes;
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (!is_dropout(*node.op) || !dropouts.contains(node.inputs[0])) {
      graph.nodes.push_back(node);
      continue;
    }
    const OriginScope like(graph, node.origin);
    const int64_t whole = dropouts.at(node.inputs[0]);
    const Range own = tensor.share(whole);
    std::vector<Tensor> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.emplace_back(graph, input);
    inputs[0] = pad_columns(inputs[0], own.first, whole);
    std::shared_ptr<const Op> op = node.op;
    if (const auto* packed = dynamic_cast<const PackedDropout*>(op.get()))
      op = std::make_shared<PackedDropout>(packed->site, packed->width / own.count * whole);
    const Tensor result = slice(record(op, inputs, node.origin.source)[0], -1, own.first, own.count);
    homes[graph.values[node.outputs[0]].storage] = graph.values[result.id()];
    graph.nodes.back().outputs = node.outputs;
  }
  relocate(graph, homes);
  return graph;
}

}  // namespace

Graph place_on_tensor_axis(Graph graph, const Axis& tensor) {
  ShardedDropouts dropouts;
  try {
    dropouts = check_tensor_axis(graph);
  } catch (const Misplaced& misplaced) {
    misplaced.refuse(
        "so the model would train differently with parallel.tensor\nBetween a ColumnLinear and a RowLinear, "
        "each rank has only some features. A Linear keeps them whole.");
  }
  if (tensor.size() == 1 || dropouts.empty()) return graph;
  return pad_dropouts(std::move(graph), dropouts, tensor);
}

}  // namespace lockstep
