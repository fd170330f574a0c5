#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include <lockstep/core/passes/overlap.h>

namespace lockstep {
namespace {

// Those of an H100 in a node of eight. Only their ratios matter.
double rough_seconds(const Graph& graph, const Node& node) {
  const Signature signature = graph.signature_of(node);
  double bytes = 0;
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) bytes += static_cast<double>(spec.bytes());
  }
  if (graph.is_collective(node)) return 25e-6 + bytes / 340e9;
  return 3e-6 + std::max(node.op->flops(signature) / 700e12, bytes / 2850e9);
}

class Overlap {
 public:
  Overlap(const Graph& graph, int reach) : graph_(graph), reach_(reach), tasks_(graph.nodes.size()) {
    find_dependencies();
    order_collectives();
    for (size_t i = tasks_.size(); i-- > 0;) {
      Task& task = tasks_[i];
      for (const size_t next : task.successors)
        task.needed_by = std::min(task.needed_by, tasks_[next].needed_by);
      if (task.waits_for == 0 && !is_collective(i)) ready_.insert(i);
    }
  }

  std::vector<size_t> order() {
    while (order_.size() < tasks_.size()) {
      if (issued_ < std::ssize(collectives_) && tasks_[collectives_[issued_]].waits_for == 0) {
        const size_t next = collectives_[issued_++];
        link_free_ = std::max(link_free_, now_) + rough_seconds(graph_, graph_.nodes[next]);
        finish(next, link_free_);
        continue;
      }
      const size_t next = std::ranges::min(ready_, {}, [&](size_t i) { return urgency_of(i); });
      ready_.erase(next);
      now_ = std::max(now_, tasks_[next].earliest) + rough_seconds(graph_, graph_.nodes[next]);
      finish(next, now_);
    }
    return order_;
  }

 private:
  struct Task {
    std::vector<size_t> successors;
    int waits_for = 0;
    double earliest = 0;
    int collectives_before = 0;  ///< In the order that was given.
    int needed_by = INT32_MAX;   ///< The first collective that depends on it.
  };

  bool is_collective(size_t node) const { return graph_.is_collective(graph_.nodes[node]); }

  void find_dependencies() {
    using Accesses = std::vector<std::pair<size_t, ValueId>>;
    std::map<Storage, Accesses> reads, writes;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const Node& node = graph_.nodes[i];
      std::set<size_t> earlier;
      const auto meet = [&](std::map<Storage, Accesses>& accesses, ValueId id) {
        for (const auto& [other, value] : accesses[graph_.values[id].storage]) {
          if (graph_.values[value].overlaps(graph_.values[id])) earlier.insert(other);
        }
      };
      for (const ValueId id : node.inputs) meet(writes, id);
      for (const ValueId id : node.outputs) {
        meet(writes, id);
        meet(reads, id);
      }
      for (const ValueId id : node.inputs) reads[graph_.values[id].storage].emplace_back(i, id);
      for (const ValueId id : node.outputs) writes[graph_.values[id].storage].emplace_back(i, id);
      for (const size_t other : earlier) tasks_[other].successors.push_back(i);
      tasks_[i].waits_for = static_cast<int>(earlier.size());
    }
  }

  // A slice that has been scattered is gathered again after the next one, and not once all have been
  // scattered.
  void order_collectives() {
    const auto is_a = [&](int node, Collective::Kind kind) {
      return node >= 0 && graph_.nodes[node].op->collective()->kind == kind && !graph_.nodes[node].is_pinned;
    };
    std::vector<int> latest(tasks_.size(), -1);  // of the collectives that a node depends on
    std::multimap<int, size_t> places;
    for (int i = 0, count = 0; i < std::ssize(tasks_); ++i) {
      tasks_[i].collectives_before = count;
      if (is_collective(i)) {
        const bool follows =
            is_a(i, Collective::Kind::all_gather) && is_a(latest[i], Collective::Kind::reduce_scatter);
        places.emplace(follows ? tasks_[latest[i]].collectives_before + 1 : count, i);
        latest[i] = i;
        ++count;
      }
      for (const size_t next : tasks_[i].successors) latest[next] = std::max(latest[next], latest[i]);
    }
    for (const auto& [place, node] : places) {
      tasks_[node].needed_by = static_cast<int>(collectives_.size());
      collectives_.push_back(node);
    }
  }

  std::tuple<bool, double, int, size_t> urgency_of(size_t node) const {
    const Task& task = tasks_[node];
    const int due = std::min(task.needed_by, task.collectives_before + reach_);
    const bool is_too_early = task.collectives_before > issued_ + reach_ && due > issued_;
    return {is_too_early, std::max(task.earliest, now_), due, node};
  }

  void finish(size_t node, double time) {
    order_.push_back(node);
    for (const size_t next : tasks_[node].successors) {
      tasks_[next].earliest = std::max(tasks_[next].earliest, time);
      if (--tasks_[next].waits_for == 0 && !is_collective(next)) ready_.insert(next);
    }
  }

  const Graph& graph_;
  int reach_;
  std::vector<Task> tasks_;
  std::vector<size_t> collectives_;
  std::set<size_t> ready_;  // kernels
  std::vector<size_t> order_;
  int issued_ = 0;
  double now_ = 0;
  double link_free_ = 0;
};

}  // namespace

Graph overlap_collectives(Graph graph, int reach) {
  const std::vector<size_t> order = Overlap(graph, reach).order();
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  for (const size_t i : order) graph.nodes.push_back(std::move(nodes[i]));
  return graph;
}

}  // namespace lockstep
