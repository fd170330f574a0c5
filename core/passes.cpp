#include <algorithm>
#include <set>

#include <lockstep/core/passes.h>

namespace lockstep {

void remove_dead_nodes(Graph& graph) {
  std::set<Storage> read_later;
  const auto is_needed = [&](ValueId output) {
    const Storage& storage = graph.values[output].storage;
    return storage.is_state || read_later.contains(storage);
  };
  std::vector<Node> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->op->is_view() || std::ranges::none_of(node->outputs, is_needed)) continue;
    for (const ValueId input : node->inputs) read_later.insert(graph.values[input].storage);
    live.push_back(std::move(*node));
  }
  std::ranges::reverse(live);
  graph.nodes = std::move(live);
}

void hoist_collectives(Graph& graph) {
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (!node->op->collective(graph.signature_of(*node))) continue;
    auto place = node;
    while (place != graph.nodes.begin() && !graph.conflict(*(place - 1), *node)) --place;
    std::rotate(place, node, node + 1);
  }
}

void accumulate_into(Graph& graph, const std::vector<StateRef>& states) {
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Storage& storage = graph.values[node.outputs[i]].storage;
      if (!storage.is_state || std::ranges::count(states, storage.index, &StateRef::state) == 0) continue;
      expect(node.op->can_accumulate(i), "only ops that can accumulate write to a sum over micro-batches");
      node.accumulates[i] = true;
    }
  }
}

}  // namespace lockstep
