#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include <fmt/format.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/kernels/fusion/fusions.h>
#include <lockstep/kernels/ops/elementwise/chain.h>
#include <lockstep/kernels/ops/shape/rearrange.h>

namespace lockstep {
namespace {

/// An element-wise node as a step of a chain.
struct Link {
  struct Argument {
    std::optional<ValueId> value;
    float number = 0;
  };

  static std::optional<Link> of(const Node& node, const Graph& graph) {
    const Op* op = node.op.get();
    if (dynamic_cast<const Add*>(op) != nullptr)
      return Link{&node, Formula::add, {{node.inputs[0]}, {node.inputs[1]}}};
    const bool broadcasts = dynamic_cast<const Rearrange*>(op) != nullptr && op->name() == "broadcast_to" &&
                            is_floating(graph.values[node.outputs[0]].spec.dtype);
    if (broadcasts || dynamic_cast<const Cast*>(op) != nullptr) {
      return node.accumulates[0] ? Link{&node, Formula::add, {{node.outputs[0]}, {node.inputs[0]}}}
                                 : Link{&node, Formula::copy, {{node.inputs[0]}}};
    }
    const auto* arithmetic = dynamic_cast<const Elementwise*>(op);
    if (arithmetic == nullptr) return std::nullopt;
    Link link{&node, arithmetic->formula};
    for (size_t input = 0; const Elementwise::Slot& slot : arithmetic->slots)
      link.arguments.push_back(slot.number ? Argument{.number = *slot.number}
                                           : Argument{node.inputs[input++]});
    return link;
  }

  const Node* node;
  Formula formula;
  std::vector<Argument> arguments;
};

/// Links in an order that they can run in, and one node that does their work.
struct LinkedNodes {
  std::vector<Link> links;
  Node node;
};

bool is_same_memory(const Value& a, const Value& b) {
  return a.storage == b.storage && a.offset == b.offset && a.spec.dtype == b.spec.dtype &&
         a.spec.elements() == b.spec.elements();
}

/// "multiply+add": each kind of op once.
std::string label_of(const std::vector<Link>& links) {
  std::vector<std::string_view> names;
  for (const Link& link : links) {
    if (std::ranges::count(names, link.node->op->name()) == 0) names.push_back(link.node->op->name());
  }
  return fmt::format("{}", fmt::join(names, "+"));
}

/// A few chains are open at a time. None conflicts with another, so they may be closed in any order.
class ChainFinder {
 public:
  ChainFinder(Graph& graph, const std::vector<Node>& nodes) : graph_(graph) {
    for (const Node& node : nodes) for_each_read(node, [&](Storage storage) { ++reads_[storage]; });
  }

  void take(const Node& node) {
    const std::optional<Link> link = Link::of(node, graph_);
    if (!link) {
      close_all();
      graph_.nodes.push_back(node);
      return;
    }
    const auto depends_on = [&](const LinkedNodes& chain) {
      return std::ranges::any_of(chain.links,
                                 [&](const Link& one) { return graph_.conflict(*one.node, node); });
    };
    close_if([&](const LinkedNodes& chain) { return !are_alike(chain.node, node) && depends_on(chain); });

    std::vector<Link> links;
    for (const LinkedNodes& chain : open_) {
      if (depends_on(chain)) links.insert(links.end(), chain.links.begin(), chain.links.end());
    }
    links.push_back(*link);
    if (std::optional<Node> joined = links.size() > 1 ? join(links) : std::nullopt) {
      std::erase_if(open_, depends_on);
      open_.push_back({std::move(links), std::move(*joined)});
    } else {
      close_if(depends_on);
      open_.push_back({{*link}, node});
    }
    if (open_.size() > kMostOpen) close_if([&](const LinkedNodes& chain) { return &chain == open_.data(); });
  }

  void close_all() {
    close_if([](const LinkedNodes& /*chain*/) { return true; });
  }

 private:
  static constexpr size_t kMostOpen = 8;

  template <class Visit>
  void for_each_read(const Node& node, const Visit& visit) const {
    for (const ValueId input : node.inputs) visit(graph_.values[input].storage);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.accumulates[i]) visit(graph_.values[node.outputs[i]].storage);
    }
  }

  const Value& result_of(const Node& node) const { return graph_.values[node.outputs[0]]; }

  bool are_alike(const Node& a, const Node& b) const {
    const auto traits = [&](const Node& node) {
      return std::tuple(result_of(node).spec.elements(), node.origin.block, node.origin.backward,
                        node.origin.recomputed, node.least_targets);
    };
    return traits(a) == traits(b);
  }

  template <class Condition>
  void close_if(const Condition& holds) {
    std::vector<LinkedNodes> still_open;
    for (LinkedNodes& chain : open_) {
      if (holds(chain)) {
        graph_.nodes.push_back(std::move(chain.node));
      } else {
        still_open.push_back(std::move(chain));
      }
    }
    open_ = std::move(still_open);
  }

  /// A kernel works element by element, so whatever it writes must match any memory that it overlaps.
  bool keeps_elements_apart(const std::vector<Link>& links) const {
    return std::ranges::all_of(links, [&](const Link& writer) {
      const Value& written = result_of(*writer.node);
      const auto matches = [&](ValueId id) {
        return !graph_.values[id].overlaps(written) || is_same_memory(graph_.values[id], written);
      };
      return std::ranges::all_of(links, [&](const Link& other) {
        return std::ranges::all_of(other.node->inputs, matches) && matches(other.node->outputs[0]);
      });
    });
  }

  std::optional<Node> join(const std::vector<Link>& links) const {
    if (!keeps_elements_apart(links)) return std::nullopt;
    ChainBuilder builder;
    Node joined{.origin = links[0].node->origin, .least_targets = links[0].node->least_targets};
    std::vector<std::pair<ValueId, ChainBuilder::Term>> held;  // what the registers know of memory
    std::map<Storage, int> own_reads;
    const auto holds = [&](ValueId id) {
      return [&, id](const auto& known) {
        return is_same_memory(graph_.values[known.first], graph_.values[id]);
      };
    };
    const auto term_of = [&](ValueId id, const TensorSpec& result) {
      if (const auto known = std::ranges::find_if(held, holds(id)); known != held.end()) return known->second;
      const TensorSpec& spec = graph_.values[id].spec;
      const ChainBuilder::Term term = builder.read(spec, result.shape);
      joined.inputs.push_back(id);
      // How any other input is broadcast depends on its reader.
      if (spec.elements() == result.elements() || spec.elements() == 1) held.emplace_back(id, term);
      return term;
    };

    std::vector<std::pair<ValueId, ChainBuilder::Term>> written;
    for (const auto& [node, formula, arguments] : links) {
      const TensorSpec& result = result_of(*node).spec;
      std::vector<ChainBuilder::Term> terms;
      terms.reserve(arguments.size());
      for (const auto& [value, number] : arguments)
        terms.push_back(value ? term_of(*value, result) : ChainBuilder::Term{.number = number});
      const ChainBuilder::Term term = builder.compute(formula, result.dtype, terms);
      for (auto* list : {&held, &written}) {
        std::erase_if(*list, holds(node->outputs[0]));
        list->emplace_back(node->outputs[0], term);
      }
      for_each_read(*node, [&](Storage storage) { ++own_reads[storage]; });
      joined.is_pinned |= node->is_pinned;
    }
    for (const auto& [id, term] : written) {
      const Value& value = graph_.values[id];
      const bool is_internal = !value.storage.is_state && own_reads.contains(value.storage) &&
                               own_reads[value.storage] == reads_.at(value.storage);
      if (is_internal && id != written.back().first) continue;
      builder.write(term, value.spec);
      joined.outputs.push_back(id);
      joined.accumulates.push_back(false);
    }

    std::optional<Chain> chain = std::move(builder).finish();
    if (!chain) return std::nullopt;
    chain->label = label_of(links);
    for (const Link& link : links)
      chain->parts.push_back({std::string(link.node->op->name()), link.node->origin});
    joined.op = std::make_shared<Chain>(std::move(*chain));
    return joined;
  }

  Graph& graph_;
  std::map<Storage, int> reads_;
  std::vector<LinkedNodes> open_;
};

}  // namespace

Graph fuse_chains(Graph graph) {
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size());
  ChainFinder finder(graph, nodes);
  for (const Node& node : nodes) finder.take(node);
  finder.close_all();
  return graph;
}

}  // namespace lockstep
