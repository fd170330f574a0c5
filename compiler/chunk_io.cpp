#include <lockstep/compiler/chunk_io.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/autodiff.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/distributed/collective_ops.h>

namespace lockstep {
namespace {

bool ends_in_loss(const Graph& graph) {
  return !graph.counts.empty();
}

void store_side_terms(Graph& graph, const StateRef& totals, bool of_head) {
  for (const Graph::SideTerm& term : graph.side_terms) {
    if (term.is_of_head != of_head) continue;
    copy_into({graph, totals.part(Totals::kWords + term.index, graph.values[term.value].spec.shape)},
              {graph, term.value});
  }
}

}  // namespace

ChunkSlot::ChunkSlot(const Graph& model, const Chunk& chunk, int state) {
  const auto spec_of = [&](std::optional<ValueId> id) {
    return id ? model.values[*id].spec : TensorSpec{.shape = {0}};
  };
  const auto after = [](const StateRef& ref) { return ref.offset + round_up(ref.spec.bytes(), kAlignment); };
  consulted_input = {state, 0, spec_of(chunk.consulted_input)};
  consulted_output = {state, after(consulted_input), spec_of(chunk.consulted_output)};
  input = {state, after(consulted_output), spec_of(chunk.input)};
  output = {state, after(input), spec_of(chunk.output)};
  input_gradient = {state, output.offset, input.spec};
  saved = {state, output.offset + round_up(std::max(input.spec.bytes(), output.spec.bytes()), kAlignment)};
}

size_t ChunkSlot::bytes_for(const Graph& graph) const {
  size_t bytes = saved.offset;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      const Value& value = graph.values[id];
      if (value.storage == Storage{true, saved.state})
        bytes = std::max(bytes, value.offset + value.spec.bytes());
    }
  }
  return round_up(bytes, kAlignment);
}

Graph ChunkSlot::transfer(const StagePlan::Item& item, const Axis& stages) const {
  const bool sends = item.kind == StagePlan::Item::Kind::send;
  const bool is_backward = item.task.is_backward;
  const bool is_with_next = sends != is_backward;
  const int chunk = item.task.chunk;
  const int peer = (chunk + (is_with_next ? 1 : -1)) % stages.size();

  Graph graph;
  graph.origin.module = fmt::format("the input{} of chunk {}", is_backward ? "'s gradient" : "",
                                    is_with_next ? chunk + 1 : chunk);
  if (sends) {
    send({graph, is_backward ? input_gradient : output}, stages, peer);
  } else {
    receive({graph, is_backward ? output : input}, stages, peer);
  }
  if (const StateRef& beside = sends ? consulted_output : consulted_input;
      !is_backward && beside.spec.bytes() > 0)
    sends ? send({graph, beside}, stages, peer) : receive({graph, beside}, stages, peer);
  return graph;
}

Graph store_outputs(Graph graph, const Chunk& chunk, const ChunkSlot& slot, const StateRef& totals) {
  if (graph.result && !ends_in_loss(graph)) copy_into({graph, slot.output}, {graph, *graph.result});
  if (chunk.consulted_output) copy_into({graph, slot.consulted_output}, {graph, *chunk.consulted_output});
  store_side_terms(graph, totals, /*of_head=*/false);
  return graph;
}

Graph add_backward(Graph graph, const ChunkSlot& slot, const ParameterStore& weights,
                   const Optimizer& optimizer) {
  const std::vector<ValueId> gradients = optimizer.gradients().wholes(graph, weights.buckets());
  std::vector<Leaf> leaves;
  for (size_t i = 0; i < graph.parameters.size(); ++i) {
    if (const auto& place = weights.place_of(i)) {
      const Tensor weight(graph, graph.parameters[i].value);
      leaves.push_back({weight, Tensor(graph, gradients[place->bucket]).part(place->first, weight.shape())});
    }
  }
  if (graph.input) leaves.push_back({{graph, *graph.input}, Tensor::empty(graph, slot.input.spec)});
  std::vector<Seed> side_losses;
  for (const Graph::SideTerm& term : graph.side_terms) {
    if (term.is_loss) side_losses.push_back({{graph, term.value}, {graph, optimizer.loss_gradient()}});
  }
  const Tensor seed(graph, ends_in_loss(graph) ? optimizer.loss_gradient() : slot.output);
  graph.result = differentiate({graph, graph.result.value()}, seed, leaves, side_losses).id();
  if (!graph.input) return graph;
  const Tensor of_input = leaves.back().gradient;
  if (std::ranges::none_of(graph.nodes, [&](const Node& node) {
        return std::ranges::count(node.outputs, of_input.id()) > 0;
      })) {
    // The chunk has detached its input.
    const OriginScope in_backward(graph, {.backward = true});
    fill_with_zeros(of_input);
  }
  copy_into({graph, slot.input_gradient}, of_input);
  return graph;
}

Graph store_loss(Graph graph, const StateRef& totals) {
  if (!ends_in_loss(graph)) return graph;
  const CallSite outer = std::exchange(graph.origin, {.module = "the loss"});
  copy_into({graph, totals.part(0, {1})}, {graph, graph.result.value()});
  for (int64_t i = 0; i < std::ssize(graph.counts); ++i)
    copy_into({graph, totals.part(i + 1, {1})}, {graph, graph.counts[i]});
  store_side_terms(graph, totals, /*of_head=*/true);
  graph.origin = outer;
  return graph;
}

Graph place_input(Graph graph, const Chunk& chunk, const ChunkSlot& slot) {
  for (const auto& [id, home] :
       {std::pair(chunk.input, slot.input), {chunk.consulted_input, slot.consulted_input}}) {
    if (!id) continue;
    const Value input = graph.values[*id];  // it can be a view that starts inside its storage
    relocate(graph, {{input.storage, {.storage = {true, home.state}, .offset = home.offset - input.offset}}});
  }
  return graph;
}

}  // namespace lockstep
