#include <lockstep/compiler/chunk_program.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/distributed/collective_ops.h>
#include <lockstep/distributed/passes/gather_weights.h>
#include <lockstep/kernels/fusion/fusions.h>

namespace lockstep {

ChunkProgram::ChunkProgram(ModelGraph& model, int index, const Context& context)
    : model_(model), context_(context), index_(index), is_last_(index + 1 == std::ssize(model.chunks)) {
  const Chunk& chunk = model.chunks[index];
  Graph& graph = model.graph;
  const auto spec_of = [&](std::optional<ValueId> id) {
    return id ? graph.values[*id].spec : TensorSpec{.shape = {0}};
  };
  input_ = {context.slot.state, 0, spec_of(chunk.input)};
  output_ = {context.slot.state, round_up(input_.spec.bytes(), kAlignment), spec_of(chunk.output)};
  input_gradient_ = {output_.state, output_.offset, input_.spec};
  StateRef saved{output_.state,
                 output_.offset + round_up(std::max(input_.spec.bytes(), output_.spec.bytes()), kAlignment)};

  graph.nodes = chunk.nodes;
  graph = fuse_residual_norms(std::move(graph));
  Tensor result = is_last_ ? model.sums.loss : Tensor(graph, chunk.output.value());
  if (!is_last_) copy_into({graph, output_}, result);
  if (context.optimizer != nullptr) record_backward(result);
  if (is_last_ && result) record_totals(result);

  if (chunk.input) {
    // The input can be a view that starts inside its storage.
    const Value input = graph.values[*chunk.input];
    relocate(graph,
             {{input.storage, {.storage = {true, input_.state}, .offset = input_.offset - input.offset}}});
  }
  if (context.optimizer != nullptr) {
    graph = fuse_bias_gradients(std::move(graph));
    recompute_activations(graph, context.layout.recompute);
    backward_ = is_last_ ? std::exchange(graph.nodes, {}) : split_off_backward(graph, saved);
  }
  forward_ = std::move(graph.nodes);
  slot_bytes_ = saved.offset;
}

void ChunkProgram::record_backward(Tensor& result) {
  Graph& graph = model_.graph;
  const ParameterStore& store = context_.trained.store;
  gradients_ = context_.optimizer->gradients().wholes(graph, store.buckets());
  std::vector<Leaf> leaves;
  for (size_t i = 0; i < model_.parameters.size(); ++i) {
    if (const auto& place = store.place_of(i)) {
      const Tensor weight = model_.parameters[i];
      leaves.push_back({weight, Tensor(graph, gradients_[place->bucket]).part(place->first, weight.shape())});
    }
  }
  const std::optional<ValueId> input = model_.chunks[index_].input;
  if (input) leaves.push_back({{graph, *input}, Tensor::empty(graph, input_.spec)});
  result = differentiate(result, {graph, is_last_ ? context_.optimizer->loss_gradient() : output_}, leaves);
  if (input) copy_into({graph, input_gradient_}, leaves.back().gradient);
}

void ChunkProgram::record_totals(Tensor loss) const {
  Graph& graph = loss.graph();
  const ModuleScope inside(graph, "the loss");
  const PassSums& sums = model_.sums;
  std::vector totals{loss, sums.weight};  // in the order of Totals
  if (context_.optimizer == nullptr && sums.correct) totals.insert(totals.end(), {sums.correct, sums.judged});
  for (int64_t i = 0; i < std::ssize(totals); ++i)
    copy_into({graph, context_.totals.part(i, {1})}, totals[i]);
}

bool ChunkProgram::has_graph(const StagePlan::Item& item) const {
  return item.kind != StagePlan::Item::Kind::compute || item.task.is_backward || !forward_.empty();
}

std::string ChunkProgram::name_of(const StagePlan::Item& item, Accumulation accumulation) const {
  const bool is_backward = item.task.is_backward;
  std::string name = context_.optimizer != nullptr ? "" : "evaluation ";
  name += index_ == 0 && is_last_
              ? "pass"
              : fmt::format("{} of chunk {}", is_backward ? "backward" : "forward", index_);
  if (item.kind == StagePlan::Item::Kind::receive) return "receiving for the " + name;
  if (item.kind == StagePlan::Item::Kind::send) return "sending from the " + name;

  const bool has_replicas = context_.mesh.data.size() > 1;
  const int zero = context_.layout.parallel.zero;
  const bool first_differs = is_backward || is_last_ || (has_replicas && (zero == 1 || zero == 2));
  const bool last_differs = is_backward && has_replicas;
  const bool is_last = last_differs && accumulation.is_last;
  if (first_differs && accumulation.is_first) return (is_last ? "only " : "first ") + name;
  return is_last ? "last " + name : name;
}

Graph& ChunkProgram::graph_of(const StagePlan::Item& item, Accumulation accumulation) const {
  Graph& graph = model_.graph;
  if (item.kind != StagePlan::Item::Kind::compute) {
    record_transfer(item);
    return graph;
  }
  const std::vector<Bucket>& buckets = context_.trained.store.buckets();
  const Axis& data = context_.mesh.data;
  const bool is_backward = item.task.is_backward;

  // The first micro-batch overwrites the sums and later ones add to them, so nothing needs zeroing.
  graph.nodes = is_backward ? backward_ : forward_;
  if (!accumulation.is_first) accumulate_into(graph, context_.totals);
  if (is_backward) {
    const FlatBuffer& gradients = context_.optimizer->gradients();
    if (!accumulation.is_first) accumulate_into(graph, gradients.state);
    reduce_gradients(graph, buckets, gradients, gradients_, data, accumulation);
  }
  remove_dead_nodes(graph);
  const bool is_stale = accumulation.is_first && (!is_backward || is_last_);
  for (const auto& [store, wholes] : {context_.trained, context_.frozen})
    gather_weights(graph, store.buckets(), store.working(), wholes, data, is_stale);
  return graph;
}

void ChunkProgram::record_transfer(const StagePlan::Item& item) const {
  const bool sends = item.kind == StagePlan::Item::Kind::send;
  const bool is_backward = item.task.is_backward;
  const bool is_with_next = sends != is_backward;
  const Axis& stages = context_.mesh.pipeline;
  const int peer = (index_ + (is_with_next ? 1 : -1)) % stages.size();

  Graph& graph = model_.graph;
  graph.nodes.clear();
  const ModuleScope inside(graph, fmt::format("the input{} of chunk {}", is_backward ? "'s gradient" : "",
                                              is_with_next ? index_ + 1 : index_));
  if (sends) {
    send({graph, is_backward ? input_gradient_ : output_}, stages, peer);
  } else {
    receive({graph, is_backward ? output_ : input_}, stages, peer);
  }
}

}  // namespace lockstep
