// Every pass, in the order in which they run. Each takes a graph and returns one.

#include <lockstep/compiler/passes.h>
#include <lockstep/core/passes/lower.h>
#include <lockstep/core/passes/overlap.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/distributed/passes/data_parallel.h>
#include <lockstep/distributed/passes/tensor_parallel.h>
#include <lockstep/kernels/fusion/fusions.h>

namespace lockstep {

Graph model_passes(Graph graph, const PassContext& c) {
  // On one rank, a model that has been trained already is right whatever it does with its features.
  if (c.trains || c.mesh.tensor.size() > 1) graph = place_on_tensor_axis(std::move(graph), c.mesh.tensor);
  graph = remove_annotations(std::move(graph));
  if (c.shards_sequence) graph = shard_sequence(std::move(graph), c.mesh.tensor, c.slices);
  return graph;
}

Graph chunk_passes(Graph graph, const PassContext& c) {
  graph = keep_chunk(std::move(graph), c.chunk);
  graph = place_parameters(std::move(graph), *c.weights);
  graph = fuse_transposed_operands(std::move(graph));
  graph = fuse_residual_norms(std::move(graph));
  graph = fuse_rectified_norms(std::move(graph));
  graph = store_outputs(std::move(graph), c.chunk, c.slot, c.totals);
  if (c.trains) graph = add_backward(std::move(graph), c.slot, c.weights->trained, *c.optimizer);
  graph = store_loss(std::move(graph), c.totals);
  graph = place_input(std::move(graph), c.chunk, c.slot);
  if (c.trains) graph = fuse_bias_gradients(std::move(graph));
  if (c.trains) graph = recompute_activations(std::move(graph), c.recompute);
  if (c.slices > 1) graph = cut_into_slices(std::move(graph), c.mesh.tensor, c.slices);
  if (c.in_fp8) graph = multiply_in_fp8(std::move(graph));
  if (c.has_two_halves()) graph = save_for_backward(std::move(graph), c.slot.saved);
  return graph;
}

Graph section_passes(Graph graph, const PassContext& c) {
  const ParameterStore& trained = c.weights->trained;
  if (c.has_two_halves()) graph = keep_half(std::move(graph), c.is_backward);
  // The first micro-batch overwrites the sums and later ones add to them, so nothing needs zeroing.
  if (c.is_bitwise) graph = total_in_order(std::move(graph), c.totals, c.mesh.data, c.accumulation);
  if (!c.is_bitwise && !c.accumulation.is_first) graph = accumulate_into(std::move(graph), c.totals);
  if (c.is_backward) {
    const FlatBuffer& gradients = c.optimizer->gradients();
    if (!c.accumulation.is_first) graph = accumulate_into(std::move(graph), gradients.state);
    graph = reduce_gradients(std::move(graph), trained.buckets(), gradients, c.accumulation);
  }
  graph = remove_dead_nodes(std::move(graph));
  const bool follows_update = c.accumulation.is_first && (!c.is_backward || c.chunk.is_last);
  for (const ParameterStore* store : {&trained, &c.weights->frozen})
    graph = gather_weights(std::move(graph), store->buckets(), store->working(), follows_update);
  return graph;
}

int add_section(Program& program, Graph graph, std::string name, const Target& target,
                const Offloading& offloading, int slices, bool keeps_ops_apart) {
  graph = remove_dead_nodes(std::move(graph));
  if (!keeps_ops_apart) graph = fuse_chains(std::move(graph));
  graph =
      slices > 1 ? overlap_collectives(std::move(graph), 2 * slices) : hoist_collectives(std::move(graph));
  graph = stage_host_states(std::move(graph), offloading);
  program.sections.push_back(lower(graph, std::move(name), target));
  return narrow<int>(program.sections.size()) - 1;
}

}  // namespace lockstep
