#pragma once

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <lockstep/core/graph/graph.h>

// Fusions, each written as a pattern of nodes and the node that replaces them. kernels/fusion/ has examples.
namespace lockstep {

/// A tree of nodes: one op, and the ops that made some of its inputs.
struct Pattern {
  /// Any node whose op is a `SomeOp` for which `holds` is true.
  template <class SomeOp>
  static Pattern of(std::function<bool(const SomeOp&)> holds = nullptr) {
    return {[holds = std::move(holds)](const Op& op) {
      const auto* some = dynamic_cast<const SomeOp*>(&op);
      return some != nullptr && (!holds || holds(*some));
    }};
  }

  /// Adds the condition that this input is the first output of a node that matches `maker`.
  Pattern reading(size_t input, Pattern maker) const;

  std::function<bool(const Op&)> accepts;
  std::vector<Pattern> makers;
  size_t feeds = 0;  ///< Of a maker: which input of its reader it makes.
};

/// The nodes that a pattern found, in the order in which the pattern names them.
struct Match {
  const Node& operator[](size_t index) const { return *nodes[index]; }

  template <class SomeOp>
  const SomeOp& op(size_t index) const {
    return dynamic_cast<const SomeOp&>(*nodes[index]->op);
  }

  const Graph& graph;
  std::vector<const Node*> nodes;

  /// Whether a value is a temporary that no other node reads and no result of the graph, so that it need not
  /// be written.
  std::function<bool(ValueId)> is_internal;
};

struct Fusion {
  /// Where the replacement goes. A match is passed over if one of its nodes would have to move past a node
  /// that it conflicts with.
  enum class Place {
    first,     ///< Where the first of the nodes was.
    last,      ///< Where the last was.
    adjacent,  ///< Where they all were: no other node may lie between them.
  };

  Pattern pattern;
  Place place;

  /// The node that does the work of those matched, or nothing to leave them alone.
  std::function<std::optional<Node>(const Match&)> replace;
};

/// Visits each node once, in order, and applies the first fusion that ends there. A replacement can be part
/// of a later match, so a chain fuses link by link. Trying a match looks only at the nodes inside its span
/// that share storage with it, never at the whole graph.
Graph fuse(Graph graph, const std::vector<Fusion>& fusions);

}  // namespace lockstep
