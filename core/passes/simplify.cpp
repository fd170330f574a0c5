#include <algorithm>
#include <set>
#include <unordered_map>

#include <lockstep/core/graph/record.h>
#include <lockstep/core/passes/simplify.h>

namespace lockstep {

namespace {

std::vector<Node>::iterator first_backward_node(Graph& graph) {
  return std::ranges::find_if(graph.nodes, [](const Node& node) { return node.origin.backward; });
}

}  // namespace

Graph remove_annotations(Graph graph) {
  std::unordered_map<ValueId, ValueId> originals;
  const auto restore = [&](ValueId& id) {
    if (const auto found = originals.find(id); found != originals.end()) id = found->second;
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    std::ranges::for_each(node.inputs, restore);
    if (dynamic_cast<const Annotation*>(node.op.get()) != nullptr) {
      originals[node.outputs[0]] = node.inputs[0];
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  if (graph.result) restore(*graph.result);
  for (Graph::SideTerm& term : graph.side_terms) restore(term.value);
  return graph;
}

Graph remove_dead_nodes(Graph graph) {
  std::set<Storage> read_later;
  const auto is_needed = [&](ValueId output) {
    const Storage& storage = graph.values[output].storage;
    return storage.is_state || read_later.contains(storage);
  };
  std::vector<Node> live;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    // Other ranks can need a collective whose result this one does not.
    const bool serves_others = node->outputs.empty() || (node->is_pinned && !node->origin.recomputed);
    if (node->op->is_view() || (!serves_others && std::ranges::none_of(node->outputs, is_needed))) continue;
    for (const ValueId input : node->inputs) read_later.insert(graph.values[input].storage);
    live.push_back(std::move(*node));
  }
  std::ranges::reverse(live);
  graph.nodes = std::move(live);
  return graph;
}

Graph hoist_collectives(Graph graph) {
  for (auto node = graph.nodes.begin(); node != graph.nodes.end(); ++node) {
    if (node->is_pinned || !graph.is_collective(*node)) continue;
    auto place = node;
    while (place != graph.nodes.begin() && !graph.conflict(*(place - 1), *node)) --place;
    std::rotate(place, node, node + 1);
  }
  return graph;
}

Graph accumulate_into(Graph graph, const StateRef& state) {
  for (Node& node : graph.nodes) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Storage& storage = graph.values[node.outputs[i]].storage;
      if (!storage.is_state || storage.index != state.state) continue;
      expect(node.op->can_accumulate(i), "only ops that can accumulate write to a sum over micro-batches");
      node.accumulates[i] = true;
    }
  }
  return graph;
}

void relocate(Graph& graph, const std::map<Storage, Value>& homes) {
  if (homes.empty()) return;
  for (Value& value : graph.values) {
    if (const auto home = homes.find(value.storage); home != homes.end()) {
      value.storage = home->second.storage;
      value.offset += home->second.offset;
    }
  }
}

Graph save_for_backward(Graph graph, StateRef saved) {
  const auto turn = first_backward_node(graph);
  std::map<Storage, size_t> written_bytes;
  for (const Node& node : std::span(graph.nodes.begin(), turn)) {
    for (const ValueId id : node.outputs) {
      const Value& output = graph.values[id];
      if (output.storage.is_state || node.op->is_view()) continue;
      size_t& bytes = written_bytes[output.storage];
      bytes = std::max(bytes, output.offset + output.spec.bytes());
    }
  }

  std::map<Storage, Value> homes;
  for (const Node& node : std::span(turn, graph.nodes.end())) {
    for (const ValueId id : node.inputs) {
      const auto written = written_bytes.find(graph.values[id].storage);
      if (written == written_bytes.end() || homes.contains(written->first)) continue;
      homes[written->first] = {.storage = {.is_state = true, .index = saved.state}, .offset = saved.offset};
      saved.offset += round_up(written->second, kAlignment);
    }
  }
  relocate(graph, homes);
  return graph;
}

Graph keep_half(Graph graph, bool backward) {
  const auto turn = first_backward_node(graph);
  graph.nodes.erase(backward ? graph.nodes.begin() : turn, backward ? turn : graph.nodes.end());
  return graph;
}

}  // namespace lockstep
