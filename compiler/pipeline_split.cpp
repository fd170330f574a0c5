#include <cmath>
#include <map>

#include <lockstep/compiler/pipeline_split.h>

namespace lockstep {

PipelineSplit::PipelineSplit(const Graph& graph, std::span<const ParameterSpec> parameters, int chunk_count)
    : graph_(graph), specs_(parameters) {
  if (chunk_count > std::max(graph.blocks, 1)) {
    fail(Category::config,
         "parallel.pipeline and parallel.interleave make {} chunks, but the model has only {} layer{}",
         chunk_count, graph.blocks, graph.blocks == 1 ? "" : "s");
  }
  find_readers();
  blocks_by_chunk = share_out_blocks(graph.blocks, head_in_blocks(), chunk_count);
  chunks = find_chunks(graph, blocks_by_chunk);
}

void PipelineSplit::find_readers() {
  std::map<Storage, size_t> indices;
  for (size_t i = 0; i < specs_.size(); ++i) indices[graph_.values[graph_.parameters[i].value].storage] = i;
  readers_.resize(specs_.size());
  int block = kNoBlock;
  for (const Node& node : graph_.nodes) {
    if (node.origin.block != kNoBlock) {
      block = node.origin.block;
    } else if (block == graph_.blocks - 1) {
      block = graph_.blocks;
    }
    for (const ValueId input : node.inputs) {
      const auto index = indices.find(graph_.values[input].storage);
      if (index != indices.end()) readers_[index->second].push_back(block);
    }
  }
}

// Work goes with the number of weights. They are counted as files hold them, on which all ranks agree.
int PipelineSplit::head_in_blocks() const {
  double in_blocks = 0;
  double in_head = 0;
  for (size_t i = 0; i < specs_.size(); ++i) {
    if (readers_[i].empty() || readers_[i].back() == kNoBlock) continue;
    (readers_[i].back() == graph_.blocks ? in_head : in_blocks) +=
        static_cast<double>(count_elements(logical_tensors({&specs_[i], 1})));
  }
  return in_blocks == 0 ? 0
                        : static_cast<int>(std::min(std::round(in_head / in_blocks * graph_.blocks), 1e6));
}

std::vector<std::optional<ParameterUse>> PipelineSplit::uses_on(const Axis& pipeline) const {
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
        uses[i] = {chunk, block, graph_.parameters[i].gradient, is_tied, !readers_[i].empty()};
    }
  }
  return uses;
}

}  // namespace lockstep
