#include <utility>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/data_parallel.h>
#include <lockstep/kernels/ops/update/exact.h>

namespace lockstep {
namespace {

struct Writes {
  const Node* last = nullptr;
  std::map<int64_t, int64_t> ends;  // of the ranges of elements, by their starts
};

// A temporary starts as garbage, and that must not reach the norm.
void zero_the_gaps(Tensor whole, Writes writes) {
  writes.ends[whole.spec().elements()] = 0;
  int64_t covered = 0;
  for (const auto& [first, end] : writes.ends) {
    if (first > covered) fill_with_zeros(whole.part(covered, {first - covered}));
    covered = std::max(covered, end);
  }
}

}  // namespace

void add_in_order(Tensor sum, Tensor stack, Write write) {
  if (write == Write::replace) fill_with_zeros(sum);
  record_into({sum}, Write::accumulate, AddInOrder(), {stack});
}

Graph total_in_order(Graph graph, const StateRef& totals, const Axis& replicas, Accumulation accumulation) {
  for (const Node& node : std::exchange(graph.nodes, {})) {
    if (node.outputs.empty() || graph.values[node.outputs[0]].storage != Storage{true, totals.state}) {
      graph.nodes.push_back(node);
      continue;
    }
    const OriginScope like(graph, node.origin);
    const Tensor all = all_gather({graph, node.inputs[0]}, replicas);
    if (replicas.size() > 1) graph.nodes.back().is_pinned = true;  // they may run passes of different sizes
    add_in_order({graph, node.outputs[0]}, all, accumulation.is_first ? Write::replace : Write::accumulate);
  }
  return graph;
}

Graph reduce_gradients(Graph graph, std::span<const Bucket> buckets, const FlatBuffer& gradients,
                       Accumulation accumulation) {
  const std::vector<ValueId> wholes = gradients.wholes(graph, buckets);
  const BucketFinder bucket_of(graph, wholes);
  const std::vector<Node> nodes = std::exchange(graph.nodes, {});
  std::vector<Writes> writes(buckets.size());
  for (const Node& node : nodes) {
    for (const ValueId id : node.outputs) {
      const std::optional<size_t> i = bucket_of(id);
      if (!i) continue;
      const Value& output = graph.values[id];
      const auto first = narrow<int64_t>((output.offset - graph.values[wholes[*i]].offset) / sizeof(float));
      writes[*i].last = &node;
      writes[*i].ends[first] = first + output.spec.elements();
    }
  }

  // Taking a part waits for its sum, so it is put off until the next bucket sets out. Two are alive at a
  // time.
  std::optional<size_t> travelling;
  Tensor of_all_replicas;
  const Write write = accumulation.is_first ? Write::replace : Write::accumulate;
  const auto take_part = [&] {
    if (!travelling) return;
    const Bucket& bucket = buckets[*travelling];
    const ModuleScope inside(graph, "the gradients from " + bucket.name);
    if (!gradients.is_bitwise) {
      return copy_into({graph, gradients.own(bucket)},
                       Tensor(graph, wholes[*travelling]).part(bucket.updated.first, {bucket.updated.count}),
                       write);
    }
    add_in_order({graph, gradients.part(bucket, bucket.gradient_group.share(bucket.elements))},
                 of_all_replicas, write);
    if (accumulation.is_last && !bucket.is_sharded())
      all_gather_in_place({graph, gradients.own(bucket)}, bucket.gradient_group);
  };

  const auto reduce = [&](size_t i) {
    const Tensor whole(graph, wholes[i]);
    const ModuleScope inside(graph, "the gradients from " + buckets[i].name);
    if (!gradients.has_whole(buckets[i]) || gradients.is_bitwise) {
      take_part();
      travelling = i;
      zero_the_gaps(whole, writes[i]);
    } else if (!accumulation.is_last || buckets[i].gradient_group.size() == 1) {
      return;
    }
    if (const Axis& replicas = buckets[i].gradient_group; gradients.is_bitwise) {
      of_all_replicas =
          all_to_all(whole.part(0, {replicas.size(), buckets[i].elements / replicas.size()}), replicas);
    } else {
      buckets[i].is_sharded() ? reduce_scatter_in_place(whole, buckets[i].zero_group)
                              : sum_in_place(whole, replicas);
    }
    graph.nodes.back().is_pinned = true;
  };

  for (const Node& node : nodes) {
    graph.nodes.push_back(node);
    graph.origin = node.origin;  // what is added here stays in the node's block
    for (const ValueId id : node.outputs) {
      const std::optional<size_t> i = bucket_of(id);
      if (i && writes[*i].last == &node) {
        writes[*i].last = nullptr;
        reduce(*i);
      }
    }
  }
  take_part();
  graph.origin = {};
  return graph;
}

}  // namespace lockstep
