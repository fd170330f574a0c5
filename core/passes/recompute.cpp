#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include <lockstep/core/graph/record.h>
#include <lockstep/core/passes/recompute.h>

namespace lockstep {
namespace {

class Recomputation {
 public:
  Recomputation(Graph& graph, std::span<const Node> forward, Recompute mode) : graph_(graph), mode_(mode) {
    int block = kNoBlock;
    for (const Node& node : forward) {
      if (node.op->is_view()) continue;
      if (std::exchange(block, node.origin.block) != block) openers_.insert(&node);
      for (const ValueId output : node.outputs) {
        if (!storage_of(output).is_state) writers_[storage_of(output)].push_back(&node);
      }
    }
  }

  /// Points a backward node at activations that are made again. Returns the nodes that must precede it.
  std::vector<Node> supply(Node& reader) {
    for (ValueId& input : reader.inputs) input = available(input, reader.origin.block);
    return std::exchange(new_nodes_, {});
  }

 private:
  Storage storage_of(ValueId id) const { return graph_.values[id].storage; }

  ValueId available(ValueId id, int block) {
    const auto found = writers_.find(storage_of(id));
    if (found == writers_.end() || block == kNoBlock || found->second[0]->origin.block != block) return id;
    if (considered_.insert(found->first).second) {
      for (const Node* writer : found->second) {
        // A block's first node has its input, or makes it: a norm with the residual add fused in.
        if (writer->is_transient || (mode_ == Recompute::full && !openers_.contains(writer))) {
          repeat(*writer);
        } else if (mode_ != Recompute::none && storage_of(writer->outputs[0]) == found->first) {
          remake(*writer);
        }
      }
    }
    return second_homes_.contains(found->first) ? in_second_home(id) : id;
  }

  ValueId in_second_home(ValueId id) {
    Value value = graph_.values[id];
    if (!second_homes_.contains(value.storage))
      second_homes_[value.storage] = storage_of(graph_.add_temporary(value.spec));
    value.storage = second_homes_[value.storage];
    return graph_.add_value(std::move(value));
  }

  void repeat(const Node& original) {
    if (!repeated_.insert(&original).second) return;
    Node node = original;
    for (ValueId& output : node.outputs) output = in_second_home(output);
    append(std::move(node), original.origin);
  }

  void remake(const Node& original) {
    const auto tensors = [&](const std::vector<ValueId>& ids) {
      std::vector<Tensor> result(ids.size());
      std::ranges::transform(ids, result.begin(), [&](ValueId id) { return Tensor(graph_, id); });
      return result;
    };
    const Tensor result = original.op->remake(tensors(original.inputs), tensors(original.outputs));
    if (!result) return;
    second_homes_[storage_of(original.outputs[0])] = storage_of(result.id());
    for (Node& node : std::exchange(graph_.nodes, {})) append(std::move(node), original.origin);
  }

  void append(Node node, const CallSite& origin) {
    for (ValueId& input : node.inputs) input = available(input, origin.block);
    node.origin = origin;
    node.origin.backward = node.origin.recomputed = node.is_pinned = true;
    new_nodes_.push_back(std::move(node));
  }

  Graph& graph_;  // its list of nodes is empty meanwhile, and takes what Op::remake records
  Recompute mode_;
  std::map<Storage, std::vector<const Node*>> writers_;
  std::set<const Node*> openers_;
  std::set<const Node*> repeated_;
  std::set<Storage> considered_;
  std::map<Storage, Storage> second_homes_;
  std::vector<Node> new_nodes_;
};

}  // namespace

Graph recompute_activations(Graph graph, Recompute mode) {
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  const auto backward = std::ranges::find_if(nodes, [](const Node& node) { return node.origin.backward; });
  Recomputation recomputation(graph, {nodes.begin(), backward}, mode);
  std::vector<Node> result(nodes.begin(), backward);
  for (Node& reader : std::span(backward, nodes.end())) {
    const std::vector<Node> needed = recomputation.supply(reader);
    // A collective goes one node earlier, to travel beside it.
    const bool leads = !needed.empty() && graph.is_collective(needed.back()) &&
                       result.back().origin.backward && result.back().origin.block == reader.origin.block;
    result.insert(result.end() - (leads ? 1 : 0), needed.begin(), needed.end());
    result.push_back(std::move(reader));
  }
  graph.nodes = std::move(result);
  return graph;
}

}  // namespace lockstep
