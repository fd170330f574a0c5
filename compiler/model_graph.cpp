#include <cmath>
#include <map>
#include <set>

#include <lockstep/compiler/model_graph.h>
#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/core/passes/simplify.h>
#include <lockstep/distributed/passes/sequence_parallel.h>

namespace lockstep {

ModelGraph::ModelGraph(const Objective& objective, Blueprint& blueprint, const MicroBatch& input,
                       const Options& options)
    : specs_(blueprint.parameters) {
  for (const ParameterSpec& spec : specs_)
    parameters.push_back(Tensor::empty(graph, spec.held_as(blueprint.options.precision)));
  Recording& recording = blueprint.recording;
  recording = {.graph = &graph,
               .parameters = parameters,
               .counts_correct = options.purpose == Purpose::evaluate,
               .states = recording.states,
               .constants = recording.constants};
  const Batch batch = input.enter(recording, blueprint.options.precision, options.purpose == Purpose::train);
  if (options.purpose == Purpose::predict) {
    record_predictions(objective.model(), batch, recording, options.room_for_predictions);
  } else {
    sums = objective.record(batch, {graph, input.target_count()});
  }

  std::set<Storage> partial;
  if (options.sequence_parallel) partial = share_out_tokens(graph, blueprint.options.tensor);
  for (const Tensor& parameter : parameters)
    is_partial_.push_back(partial.contains(graph.values[parameter.id()].storage));

  if (options.chunks > std::max(graph.blocks, 1)) {
    fail(Category::config,
         "parallel.pipeline and parallel.interleave make {} chunks, but the model has only {} layer{}",
         options.chunks, graph.blocks, graph.blocks == 1 ? "" : "s");
  }
  find_readers();
  blocks_by_chunk = share_out_blocks(graph.blocks, head_in_blocks(), options.chunks);
  chunks = cut_into_chunks(graph, blocks_by_chunk);
}

void ModelGraph::record_predictions(const Model& model, const Batch& batch, const Recording& recording,
                                    const std::optional<StateRef>& room) {
  const Tensor result =
      model.predict({.inputs = batch.inputs, .token_types = batch.token_types, .present = batch.present});
  const int64_t rows = recording.packed && predicts_tokens(model.traits().task) ? 1 : batch.present.size(0);
  if (result.shape().empty() || result.size(0) != rows) {
    fail(Category::config, "the model predicts {}, but its first axis must be the batch's {} rows",
         to_string(result.spec()), rows);
  }
  predictions = room ? room->part(0, result.shape())
                     : recording.states->add("predictions", {DType::f32, result.shape()});
  copy_into({graph, *predictions}, result);
}

void ModelGraph::find_readers() {
  std::map<Storage, size_t> indices;
  for (size_t i = 0; i < parameters.size(); ++i) indices[graph.values[parameters[i].id()].storage] = i;
  readers_.resize(parameters.size());
  int block = kNoBlock;
  for (const Node& node : graph.nodes) {
    if (node.origin.block != kNoBlock) {
      block = node.origin.block;
    } else if (block == graph.blocks - 1) {
      block = graph.blocks;
    }
    for (const ValueId input : node.inputs) {
      const auto index = indices.find(graph.values[input].storage);
      if (index != indices.end()) readers_[index->second].push_back(block);
    }
  }
}

// Work goes with the number of weights. They are counted as files hold them, on which all ranks agree.
int ModelGraph::head_in_blocks() const {
  double in_blocks = 0;
  double in_head = 0;
  for (size_t i = 0; i < specs_.size(); ++i) {
    if (readers_[i].empty() || readers_[i].back() == kNoBlock) continue;
    (readers_[i].back() == graph.blocks ? in_head : in_blocks) +=
        static_cast<double>(count_elements(logical_tensors({&specs_[i], 1})));
  }
  return in_blocks == 0 ? 0 : static_cast<int>(std::min(std::round(in_head / in_blocks * graph.blocks), 1e6));
}

std::vector<std::optional<ParameterUse>> ModelGraph::uses_on(const Axis& pipeline) const {
  std::vector<int> chunk_after = chunk_of_each_block(blocks_by_chunk);
  chunk_after.insert(chunk_after.begin(), 0);  // so it is indexed by block + 1
  const int last_chunk = narrow<int>(chunks.size()) - 1;
  chunk_after.push_back(last_chunk);

  std::vector<std::optional<ParameterUse>> uses(specs_.size());
  for (size_t i = 0; i < specs_.size(); ++i) {
    // One that nothing reads must still be saved, so the first stage keeps it.
    const Readers& readers = readers_[i].empty() ? Readers{kNoBlock} : readers_[i];
    std::map<int, int> first_blocks;  // by chunk
    for (const int block : readers) first_blocks.try_emplace(chunk_after[block + 1], block);
    const bool is_tied = first_blocks.size() > 1;
    const bool is_at_both_ends =
        first_blocks.size() == 2 && first_blocks.contains(0) && first_blocks.contains(last_chunk);
    if (is_tied && !is_at_both_ends) {
      fail(Category::config, "parallel.pipeline cannot split this model: layers of several stages share {}",
           specs_[i].name());
    }
    for (const auto& [chunk, block] : first_blocks) {
      if (chunk % pipeline.size() == pipeline.index)
        uses[i] = {chunk, block, is_partial_[i] || specs_[i].is_partial, is_tied, !readers_[i].empty()};
    }
  }
  return uses;
}

std::vector<ValueId> ModelGraph::place_parameters(const ParameterStore& store) {
  std::vector<ValueId> weights = store.working().wholes(graph, store.buckets());
  std::map<Storage, Value> homes;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (const auto& place = store.place_of(i)) {
      const Tensor home = Tensor(graph, weights[place->bucket]).part(place->first, specs_[i].shape);
      homes[graph.values[parameters[i].id()].storage] = graph.values[home.id()];
    }
  }
  if (!homes.empty()) relocate(graph, homes);
  return weights;
}

void ModelGraph::place_parameters(std::span<const FrozenWeight> frozen) {
  std::map<std::string, const FrozenWeight*> by_name;
  for (const FrozenWeight& weight : frozen) by_name[weight.spec.name()] = &weight;
  std::map<Storage, Value> homes;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto found = by_name.find(specs_[i].name());
    if (found != by_name.end())
      homes[graph.values[parameters[i].id()].storage] =
          graph.values[Tensor(graph, found->second->state).id()];
  }
  if (!homes.empty()) relocate(graph, homes);
}

}  // namespace lockstep
