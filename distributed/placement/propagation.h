#pragma once

#include <map>
#include <tuple>
#include <unordered_map>

#include <lockstep/core/base/error.h>
#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// An op whose result on shards is not a shard of its result.
struct Misplaced : Error {
  Misplaced(const Node& node, std::string_view problem);

  /// Says what would follow from it, and what to do.
  [[noreturn]] void refuse(std::string_view consequence) const;

  std::string problem;  ///< "mixes the samples of a batch"
  CallSite origin;
};

/// Follows the placements of a forward graph's values along one axis of the mesh, by the rule of each op.
/// Values are replicated unless they are given a placement or come from one that has.
class Placements {
 public:
  /// `what` is sharded: "the samples of a batch".
  Placements(const Graph& graph, MeshAxis axis, std::string what)
      : graph_(graph), axis_(axis), what_(std::move(what)) {}

  void set(ValueId id, Placement placement);
  Placement of(ValueId id) const;

  /// Places the outputs of the graph's next node that is not manual, or throws Misplaced. Returns its rule.
  std::optional<ShardingRule> follow(const Node& node);

  /// For a value that leaves the model.
  void require_replicated(ValueId id) const;

  /// The first of the axes that a sharded value's places reach into.
  static int first_axis(const Placement& placement, const Shape& shape);

 private:
  struct Placed {
    Placement placement;
    const Node* maker = nullptr;  ///< Of a partial sum, the op that summed.
  };
  using Elements = std::tuple<Storage, size_t, int64_t>;

  const Shape& shape_of(ValueId id) const { return graph_.values[id].spec.shape; }
  Elements elements_of(ValueId id) const;
  Placed find(ValueId id) const;
  void put(ValueId id, Placed placed);

  Placed through_view(const Node& node, const ShardingRule& rule) const;
  Placed through_labels(const Node& node, const ShardingRule& rule) const;
  Placement through_cut(const Node& node, const ShardingRule::Cut& cut) const;
  void through_unknown(const Node& node);

  /// `problem` has a {} for what is sharded.
  [[noreturn]] void refuse(const Node& node, std::string_view problem) const;

  const Graph& graph_;
  MeshAxis axis_;
  std::string what_;
  std::unordered_map<ValueId, Placed> placed_;
  std::map<Elements, ValueId> latest_;  // for `detach`, which gives the same elements without a node
};

}  // namespace lockstep
