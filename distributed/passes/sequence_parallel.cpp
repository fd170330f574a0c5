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

// Collectives need equal parts, so the last shares can end in rows of padding. Those start as zeros and get
// zero gradients.
Shape stack_shape(const TensorSpec& whole, const Axis& ranks) {
  return {ranks.size(), ceil_div(whole.rows(), ranks.size()), whole.columns()};
}

Tensor as_stack(Tensor whole, const Axis& ranks) {
  const TensorSpec spec{whole.dtype(), stack_shape(whole.spec(), ranks)};
  const int64_t padding = spec.elements() - whole.spec().elements();
  if (padding == 0) return whole.part(0, spec.shape);
  const Tensor stack = Tensor::empty(whole.graph(), spec);
  copy_into(stack.part(0, whole.shape()), whole);
  fill_with_zeros(stack.part(whole.spec().elements(), {padding}));
  return stack;
}

Tensor own_rows(Tensor whole, const Axis& ranks) {
  const Tensor stack = as_stack(whole, ranks);
  const Shape share{stack.shape()[1], stack.shape()[2]};
  return stack.part(ranks.index * element_count(share), share);
}

Tensor own_rows_of_sum(Tensor partial, const Axis& ranks) {
  return reduce_scatter(as_stack(partial, ranks), ranks);
}

using Split = Tensor (*)(Tensor, const Axis&);

class TokenSharing {
 public:
  TokenSharing(Graph& graph, const Axis& ranks) : graph_(graph), ranks_(ranks) {}

  void add(const Node& node) {
    const OriginScope like(graph_, node.origin);
    const ShardingRule rule = node.op->sharding(graph_.signature_of(node)).value_or(ShardingRule());
    if (rule.exchange == ShardingRule::Exchange::sum && graph_.values[node.inputs[0]].spec.shape.size() > 1) {
      note_share(node.outputs[0], share_of({graph_, node.inputs[0]}, own_rows_of_sum, node.origin.source));
    } else if (rule.exchange == ShardingRule::Exchange::fan_out && is_shared(node.inputs[0])) {
      join(*find(node.inputs[0]), node.outputs[0], own_rows_of_sum, node.origin.source);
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
    const auto gather = [ranks = ranks_](Backward& pass) {
      pass.add_gradient(1, all_gather(pass.output_gradient(), ranks).part(0, pass.input(1).shape()));
    };
    return with_gradient(split(whole, ranks_), {whole}, gather, where);
  }

  // Gathers into the value's own storage, so that the slices and gradient rules that refer to it still hold.
  void join(const Shared& shared, ValueId result, Split split_gradient, Where where) {
    Value stack = graph_.values[shared.whole];
    const Tensor whole(graph_, graph_.add_value(stack));
    if (gathered_.insert(shared.whole).second) {
      stack.spec.shape = stack_shape(stack.spec, ranks_);
      all_gather(shared.share, ranks_, {graph_, graph_.add_value(stack)}, where);
      graph_.nodes.back().is_transient = true;
    }
    const auto scatter = [split_gradient, ranks = ranks_](Backward& pass) {
      pass.add_gradient(1, split_gradient(pass.output_gradient(), ranks));
    };
    with_gradient(whole, {shared.share}, scatter, where);
    graph_.nodes.back().outputs[0] = result;
  }

  // A view of a shared value, or a detached one, needs that value gathered too.
  void make_whole(ValueId id, Where where) {
    const Shared* needed = find(id);
    if (needed != nullptr && joined_.insert(needed->whole).second)
      join(*needed, needed->whole, own_rows, where);
  }

  bool add_on_share(const Node& node) {
    if (std::ranges::none_of(node.inputs, [&](ValueId input) { return is_shared(input); })) return false;
    const TensorSpec& whole = graph_.values[node.inputs[0]].spec;
    const auto op = node.op->from_row(whole, stack_shape(whole, ranks_)[1] * ranks_.index).value_or(node.op);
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
        inputs.push_back(share_of(input, own_rows, node.origin.source));
      } else {
        inputs.push_back(input);
        side_inputs_.insert(graph_.values[id].storage);
      }
    }
    note_share(node.outputs[0], record(op, inputs, node.origin.source)[0]);
    return true;
  }

  Graph& graph_;
  Axis ranks_;
  std::map<Storage, Shared> shared_;
  std::set<Storage> side_inputs_;
  std::set<Storage> whole_inputs_;
  std::set<ValueId> gathered_;
  std::set<ValueId> joined_;
};

}  // namespace

Graph shard_sequence(Graph graph, const Axis& tensor) {
  TokenSharing sharing(graph, tensor);
  for (const Node& node : std::exchange(graph.nodes, {})) sharing.add(node);
  const std::set<Storage> read = sharing.side_inputs();
  for (Graph::Parameter& parameter : graph.parameters) {
    if (read.contains(graph.values[parameter.value].storage)) parameter.gradient = Placement::Kind::partial;
  }
  return graph;
}

}  // namespace lockstep
