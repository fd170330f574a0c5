#include <algorithm>
#include <map>
#include <set>

#include <lockstep/core/passes/pattern.h>

namespace lockstep {
namespace {

/// Nodes keep their positions while it works. One that is fused away stays behind with no op.
class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph) {
    for (size_t at = 0; at < graph.nodes.size(); ++at) enter(at);
  }

  bool apply(const Fusion& fusion, size_t root) {
    Positions found;
    if (!find(fusion.pattern, root, found)) return false;
    const size_t place = fusion.place == Fusion::Place::first ? std::ranges::min(found) : root;
    if (fusion.place == Fusion::Place::adjacent && root - std::ranges::min(found) >= found.size())
      return false;
    if (!std::ranges::all_of(found, [&](size_t at) { return can_move(at, place, found); })) return false;

    Match match{graph_, {}, [&](ValueId value) { return is_internal(value, found); }};
    for (const size_t at : found) match.nodes.push_back(&graph_.nodes[at]);
    std::optional<Node> replacement = fusion.replace(match);
    if (!replacement) return false;
    for (const size_t at : found) remove(at);
    graph_.nodes[place] = std::move(*replacement);
    enter(place);
    return true;
  }

 private:
  using Positions = std::vector<size_t>;
  struct Users {
    std::set<size_t> readers, writers;
  };

  static bool has(const Positions& all, size_t at) { return std::ranges::find(all, at) != all.end(); }
  Users& users_of(ValueId value) { return users_[graph_.values[value].storage]; }

  void enter(size_t at) {
    for (const ValueId input : graph_.nodes[at].inputs) users_of(input).readers.insert(at);
    for (const ValueId output : graph_.nodes[at].outputs) users_of(output).writers.insert(at);
  }

  void remove(size_t at) {
    for (const ValueId input : graph_.nodes[at].inputs) users_of(input).readers.erase(at);
    for (const ValueId output : graph_.nodes[at].outputs) users_of(output).writers.erase(at);
    graph_.nodes[at] = {};
  }

  /// The node whose first output is all that the node at `reader` finds in the value.
  std::optional<size_t> maker_of(ValueId value, size_t reader) {
    const auto overlaps = [&](ValueId output) {
      return graph_.values[output].overlaps(graph_.values[value]);
    };
    const std::set<size_t>& writers = users_of(value).writers;
    for (auto at = std::make_reverse_iterator(writers.lower_bound(reader)); at != writers.rend(); ++at) {
      const Node& node = graph_.nodes[*at];
      if (std::ranges::none_of(node.outputs, overlaps)) continue;
      if (node.outputs[0] == value && !node.accumulates[0]) return *at;
      break;
    }
    return std::nullopt;
  }

  bool find(const Pattern& pattern, size_t at, Positions& found) {
    const Node& node = graph_.nodes[at];
    if (has(found, at) || !pattern.accepts(*node.op)) return false;
    found.push_back(at);
    return std::ranges::all_of(pattern.makers, [&](const Pattern& wanted) {
      const size_t input = wanted.feeds;
      const auto maker = input < node.inputs.size() ? maker_of(node.inputs[input], at) : std::nullopt;
      return maker && find(wanted, *maker, found);
    });
  }

  bool can_move(size_t from, size_t to, const Positions& found) {
    const Node& node = graph_.nodes[from];
    const auto is_blocked_by = [&](const std::set<size_t>& users) {
      return std::any_of(
          users.lower_bound(std::min(from, to)), users.upper_bound(std::max(from, to)),
          [&](size_t at) { return !has(found, at) && graph_.conflict(graph_.nodes[at], node); });
    };
    const auto is_written = [&](ValueId value) { return is_blocked_by(users_of(value).writers); };
    const auto is_read = [&](ValueId value) { return is_blocked_by(users_of(value).readers); };
    return std::ranges::none_of(node.inputs, is_written) && std::ranges::none_of(node.outputs, is_written) &&
           std::ranges::none_of(node.outputs, is_read);
  }

  bool is_internal(ValueId value, const Positions& found) {
    const Storage storage = graph_.values[value].storage;
    const auto is_there = [&](ValueId other) { return graph_.values[other].storage == storage; };
    return !storage.is_state && !(graph_.result && is_there(*graph_.result)) &&
           std::ranges::none_of(graph_.counts, is_there) &&
           std::ranges::none_of(graph_.side_terms, is_there, &Graph::SideTerm::value) &&
           std::ranges::all_of(users_of(value).readers, [&](size_t at) { return has(found, at); });
  }

  Graph& graph_;
  std::map<Storage, Users> users_;
};

}  // namespace

Pattern Pattern::reading(size_t input, Pattern maker) const {
  Pattern longer = *this;
  maker.feeds = input;
  longer.makers.push_back(std::move(maker));
  return longer;
}

Graph fuse(Graph graph, const std::vector<Fusion>& fusions) {
  Fuser fuser(graph);
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    for (const Fusion& fusion : fusions) {
      if (fuser.apply(fusion, root)) break;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.op == nullptr; });
  return graph;
}

}  // namespace lockstep
