#include <map>
#include <set>
#include <utility>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/graph/record.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/tensor_parallel.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {
namespace {

/// Which rows of a tensor each rank has: its part of each slice. Collectives need equal parts, so the last
/// shares can end in rows of padding, though only with one slice. Those start as zeros and get zero
/// gradients.
struct Shares {
  Shape of_one(const TensorSpec& whole) const {
    return {ceil_div(whole.rows(), ranks.size()), whole.columns()};
  }

  Tensor filled_up(Tensor whole) const {
    const int64_t elements = element_count(of_one(whole.spec())) * ranks.size();
    const int64_t padding = elements - whole.spec().elements();
    if (padding == 0) return whole;
    const Tensor stack = Tensor::empty(whole.graph(), {whole.dtype(), {elements}});
    copy_into(stack.part(0, whole.shape()), whole);
    fill_with_zeros(stack.part(whole.spec().elements(), {padding}));
    return stack;
  }

  /// Calls `visit(part of the share, stack of all ranks' parts)` for each slice.
  template <class Visit>
  void for_each_slice(Tensor share, Tensor whole, const Visit& visit) const {
    const Shape part{share.size(0) / slices, share.size(1)};
    for (int64_t first = 0; first < share.spec().elements(); first += element_count(part))
      visit(share.part(first, part), whole.part(first * ranks.size(), {ranks.size(), part[0], part[1]}));
  }

  Tensor own_rows(Tensor whole) const {
    const Shape shape = of_one(whole.spec());
    if (slices == 1) return filled_up(whole).part(ranks.index * element_count(shape), shape);
    const Tensor share = Tensor::empty(whole.graph(), {whole.dtype(), shape});
    for_each_slice(share, whole, [&](Tensor part, Tensor stack) {
      copy_into(part, stack.part(ranks.index * part.spec().elements(), part.shape()));
    });
    return share;
  }

  Tensor own_rows_of_sum(Tensor partial) const {
    const Tensor share = Tensor::empty(partial.graph(), {partial.dtype(), of_one(partial.spec())});
    for_each_slice(share, filled_up(partial),
                   [&](Tensor part, Tensor stack) { reduce_scatter(stack, ranks, part); });
    return share;
  }

  /// `home` gives the storage, which grows by any padding.
  Tensor gather(Tensor share, Value home, Where where = Where::current()) const {
    Graph& graph = share.graph();
    const Shape shape = std::exchange(home.spec.shape, {share.spec().elements() * ranks.size()});
    const Tensor whole(graph, graph.add_value(std::move(home)));
    for_each_slice(share, whole, [&](Tensor part, Tensor stack) { all_gather(part, ranks, stack, where); });
    return whole.part(0, shape);
  }

  Axis ranks;
  int slices;
};

using Split = Tensor (Shares::*)(Tensor) const;

class TokenSharing {
 public:
  TokenSharing(Graph& graph, const Shares& shares) : graph_(graph), shares_(shares) {}

  void add(const Node& node) {
    const OriginScope like(graph_, node.origin);
    const ShardingRule rule = node.op->sharding(graph_.signature_of(node)).value_or(ShardingRule());
    if (rule.exchange == ShardingRule::Exchange::sum && graph_.values[node.inputs[0]].spec.shape.size() > 1) {
      note_share(node.outputs[0],
                 share_of({graph_, node.inputs[0]}, &Shares::own_rows_of_sum, node.origin.source));
    } else if (rule.exchange == ShardingRule::Exchange::fan_out && is_shared(node.inputs[0])) {
      join(*find(node.inputs[0]), node.outputs[0], &Shares::own_rows_of_sum, node.origin.source);
    } else if (!rule.takes_zero_rows || !add_on_share(node)) {
      for (const ValueId input : node.inputs) {
        whole_inputs_.insert(graph_.values[input].storage);
        make_whole(input, node.origin.source);
      }
      graph_.nodes.push_back(node);
    }
  }

  std::set<Storage> side_inputs() const {
    for (const Storage& storage : side_inputs_) {
      if (storage.is_state || !whole_inputs_.contains(storage)) continue;
      fail(Category::config,
           "parallel.sequence does not suit this model: it uses a weight both token by token and in other "
           "ways");
    }
    return side_inputs_;
  }

 private:
  /// A value of the original graph, of which only a share is computed now.
  struct Shared {
    ValueId whole;
    Tensor share;
  };

  void note_share(ValueId whole, Tensor share) { shared_[graph_.values[whole].storage] = {whole, share}; }

  const Shared* find(ValueId id) const {
    const auto found = shared_.find(graph_.values[id].storage);
    return found == shared_.end() ? nullptr : &found->second;
  }

  bool is_shared(ValueId id) const { return find(id) != nullptr && find(id)->whole == id; }

  Tensor share_of(Tensor whole, Split split, Where where) const {
    const auto gather = [shares = shares_](Backward& pass) {
      Graph& graph = pass.input(1).graph();
      pass.add_gradient(
          1, shares.gather(pass.output_gradient(), graph.values[graph.add_temporary(pass.input(1).spec())]));
    };
    return with_gradient((shares_.*split)(whole), {whole}, gather, where);
  }

  // Gathers into the value's own storage, so that the slices and gradient rules that refer to it still hold.
  void join(const Shared& shared, ValueId result, Split split_gradient, Where where) {
    const Tensor whole(graph_, graph_.add_value(graph_.values[shared.whole]));
    if (gathered_.insert(shared.whole).second) {
      shares_.gather(shared.share, graph_.values[shared.whole], where);
      for (Node& node : std::span(graph_.nodes).last(shares_.slices)) node.is_transient = true;
    }
    const auto scatter = [split_gradient, shares = shares_](Backward& pass) {
      pass.add_gradient(1, (shares.*split_gradient)(pass.output_gradient()));
    };
    with_gradient(whole, {shared.share}, scatter, where);
    graph_.nodes.back().outputs[0] = result;
  }

  // A view of a shared value, or a detached one, needs that value gathered too.
  void make_whole(ValueId id, Where where) {
    const Shared* needed = find(id);
    if (needed != nullptr && joined_.insert(needed->whole).second)
      join(*needed, needed->whole, &Shares::own_rows, where);
  }

  bool add_on_share(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return is_shared(input); })) return false;
    const TensorSpec& whole = graph_.values[node.inputs[0]].spec;
    const auto op =
        node.op->from_row(whole, shares_.of_one(whole)[0] * shares_.ranks.index).value_or(node.op);
    if (op == nullptr) return false;

    std::vector<Tensor> inputs;
    for (const ValueId id : node.inputs) {
      const Tensor input(graph_, id);
      if (is_shared(id)) {
        inputs.push_back(find(id)->share);
        continue;
      }
      make_whole(id, node.origin.source);
      if (input.shape() == whole.shape) {
        inputs.push_back(share_of(input, &Shares::own_rows, node.origin.source));
      } else {
        inputs.push_back(input);
        side_inputs_.insert(graph_.values[id].storage);
      }
    }
    note_share(node.outputs[0], record(op, inputs, node.origin.source)[0]);
    return true;
  }

  Graph& graph_;
  Shares shares_;
  std::map<Storage, Shared> shared_;
  std::set<Storage> side_inputs_;
  std::set<Storage> whole_inputs_;
  std::set<ValueId> gathered_;
  std::set<ValueId> joined_;
};

}  // namespace

Graph shard_sequence(Graph graph, const Axis& tensor, int slices) {
  TokenSharing sharing(graph, {tensor, slices});
  for (const Node& node : std::exchange(graph.nodes, {})) sharing.add(node);
  const std::set<Storage> read = sharing.side_inputs();
  for (Graph::Parameter& parameter : graph.parameters) {
    if (read.contains(graph.values[parameter.value].storage)) parameter.gradient = Placement::Kind::partial;
  }
  return graph;
}

}  // namespace lockstep
