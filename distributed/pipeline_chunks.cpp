#include <map>

#include <lockstep/distributed/pipeline_chunks.h>

namespace lockstep {

std::vector<int> share_out_blocks(int blocks, int head_blocks, int chunks) {
  expect(chunks == 1 || blocks >= chunks, "there is a block for each chunk");
  std::vector<int> counts(chunks);
  counts.back() = std::min(blocks, std::max(1, ceil_div(blocks + head_blocks, chunks) - head_blocks));
  int left = blocks - counts.back();
  for (int chunk = chunks - 1; chunk-- > 0;) {
    counts[chunk] = ceil_div(left, chunk + 1);
    left -= counts[chunk];
  }
  return counts;
}

std::vector<Chunk> cut_into_chunks(const Graph& graph, std::span<const int> blocks_by_chunk) {
  std::vector<size_t> chunk_of_block;
  for (size_t chunk = 0; chunk < blocks_by_chunk.size(); ++chunk)
    chunk_of_block.insert(chunk_of_block.end(), blocks_by_chunk[chunk], chunk);

  std::vector<Chunk> chunks(blocks_by_chunk.size());
  std::map<Storage, size_t> makers;
  std::map<ValueId, size_t> viewers;  // the chunk that made each view
  size_t current = 0;
  for (const Node& node : graph.nodes) {
    if (node.origin.block != kNoBlock) current = chunk_of_block.at(node.origin.block);
    Chunk& chunk = chunks[current];
    for (const ValueId input : node.inputs) {
      const auto maker = makers.find(graph.values[input].storage);
      if (maker == makers.end() || maker->second == current) continue;
      if (const auto viewer = viewers.find(input); viewer != viewers.end() && viewer->second == current)
        continue;
      if (maker->second + 1 != current || chunk.input.value_or(input) != input) {
        fail(
            Category::config,
            "parallel.pipeline cannot split this model: {} needs more of earlier stages than one tensor from "
            "the block before",
            describe(node.op->name(), node.origin));
      }
      chunk.input = chunks[current - 1].output = input;
    }
    for (const ValueId output : node.outputs) {
      if (node.op->is_view()) {
        viewers[output] = current;
      } else {
        makers.try_emplace(graph.values[output].storage, current);
      }
    }
    chunk.nodes.push_back(node);
  }
  return chunks;
}

}  // namespace lockstep
