#include <set>
#include <utility>

#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/data_parallel.h>

namespace lockstep {
namespace {

/// Consecutive nodes of one block and one direction.
struct Stretch {
  std::span<Node> nodes;
  std::vector<std::pair<size_t, ValueId>> gathers;  // buckets, and where each goes
};

std::vector<Stretch> find_stretches(std::vector<Node>& nodes) {
  std::vector<Stretch> stretches;
  for (auto first = nodes.begin(), end = first; first != nodes.end(); first = end) {
    end = std::find_if(first, nodes.end(), [&](const Node& node) {
      return node.origin.block != first->origin.block || node.origin.backward != first->origin.backward;
    });
    stretches.push_back({{first, end}});
  }
  return stretches;
}

}  // namespace

Graph gather_weights(Graph graph, std::span<const Bucket> buckets, const FlatBuffer& weights, bool is_stale) {
  if (std::ranges::none_of(buckets, &Bucket::is_sharded)) return graph;
  const std::vector<ValueId> wholes = weights.wholes(graph, buckets);
  const BucketFinder bucket_of(graph, wholes);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<Stretch> stretches = find_stretches(nodes);

  std::set<size_t> refreshed;
  for (Stretch& stretch : stretches) {
    std::map<size_t, Storage> homes;
    for (Node& node : stretch.nodes) {
      for (ValueId& input : node.inputs) {
        const std::optional<size_t> i = bucket_of(input);
        if (!i || !buckets[*i].is_sharded()) continue;
        if (weights.has_whole(buckets[*i])) {
          if (is_stale && refreshed.insert(*i).second) stretch.gathers.emplace_back(*i, wholes[*i]);
          continue;
        }
        if (!homes.contains(*i)) {
          stretch.gathers.emplace_back(*i, graph.add_temporary(graph.values[wholes[*i]].spec));
          homes[*i] = graph.values[stretch.gathers.back().second].storage;
        }
        input = graph.add_value({graph.values[input].spec, homes[*i], graph.values[input].offset});
      }
    }
  }

  const auto needs_weights = [](const Stretch& stretch) { return !stretch.gathers.empty(); };
  const auto gather_for = [&](const Stretch& stretch) {
    for (const auto& [i, whole] : stretch.gathers) {
      const ModuleScope inside(graph, "the weights from " + buckets[i].name);
      if (weights.has_whole(buckets[i])) {
        all_gather_in_place({graph, whole}, buckets[i].zero_group);
      } else {
        all_gather({graph, weights.own(buckets[i])}, buckets[i].zero_group, {graph, whole});
      }
      graph.nodes.back().is_pinned = true;
    }
  };
  for (auto stretch = stretches.begin(); stretch != stretches.end(); ++stretch) {
    const bool is_first = stretch == stretches.begin();
    if (is_first) gather_for(*stretch);
    if (is_first || needs_weights(*stretch)) {
      const auto next = std::find_if(stretch + 1, stretches.end(), needs_weights);
      if (next != stretches.end()) gather_for(*next);
    }
    std::ranges::move(stretch->nodes, std::back_inserter(graph.nodes));
  }
  return graph;
}

}  // namespace lockstep
