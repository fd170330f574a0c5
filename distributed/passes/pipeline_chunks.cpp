#include <map>
#include <set>
#include <tuple>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/distributed/passes/pipeline_chunks.h>

namespace lockstep {

ChunkSize ChunkSize::of(const Chunk& chunk, const Graph& graph) {
  ChunkSize size{chunk.nodes};
  for (const Node& node : std::span(graph.nodes).subspan(chunk.first_node, chunk.nodes)) {
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *operands) size.bytes += graph.values[id].spec.bytes();
    }
  }
  return size;
}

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

std::vector<int> chunk_of_each_block(std::span<const int> blocks_by_chunk) {
  std::vector<int> chunks;
  for (int chunk = 0; chunk < std::ssize(blocks_by_chunk); ++chunk)
    chunks.insert(chunks.end(), blocks_by_chunk[chunk], chunk);
  return chunks;
}

std::vector<Chunk> find_chunks(const Graph& graph, std::span<const int> blocks_by_chunk) {
  const std::vector<int> chunk_of_block = chunk_of_each_block(blocks_by_chunk);
  std::vector<Chunk> chunks(blocks_by_chunk.size());
  std::map<Storage, size_t> writers;  // the first chunk that writes each
  std::map<ValueId, size_t> makers;   // of the nodes' results, views included
  std::vector<std::tuple<const Node*, size_t, ValueId>> crossings;
  size_t current = 0;
  for (const Node& node : graph.nodes) {
    if (node.origin.block != kNoBlock) current = chunk_of_block.at(node.origin.block);
    for (const ValueId input : node.inputs) {
      const auto writer = writers.find(graph.values[input].storage);
      if (writer == writers.end() || writer->second == current) continue;
      crossings.emplace_back(&node, current, input);
      const auto maker = makers.find(input);
      const bool is_consulted = node.origin.is_consulted;
      std::optional<ValueId>& own = is_consulted ? chunks[current].consulted_input : chunks[current].input;
      if (maker != makers.end() && maker->second < current && !own)
        own = (is_consulted ? chunks[current - 1].consulted_output : chunks[current - 1].output) = input;
    }
    for (const ValueId output : node.outputs) {
      makers.try_emplace(output, current);
      if (!node.op->is_view()) writers.try_emplace(graph.values[output].storage, current);
    }
    if (chunks[current].nodes++ == 0) chunks[current].first_node = &node - graph.nodes.data();
  }
  chunks.back().is_last = true;

  // Besides its one input, a chunk may read the views that it makes of that.
  for (const auto& [node, chunk, id] : crossings) {
    const Value& value = graph.values[id];
    const std::optional<ValueId> input =
        node->origin.is_consulted ? chunks[chunk].consulted_input : chunks[chunk].input;
    const bool is_own_view = !makers.contains(id) || makers[id] == chunk;
    if (input && writers[value.storage] + 1 == chunk && value.storage == graph.values[*input].storage &&
        (id == *input || is_own_view))
      continue;
    fail(Category::config,
         "parallel.pipeline cannot split this model: {} needs more of earlier stages than one tensor from "
         "the block before",
         describe(node->op->name(), node->origin));
  }
  return chunks;
}

Graph keep_chunk(Graph graph, const Chunk& chunk) {
  graph.nodes.erase(graph.nodes.begin(), graph.nodes.begin() + narrow<ptrdiff_t>(chunk.first_node));
  graph.nodes.resize(chunk.nodes);
  graph.input = chunk.input;
  if (!chunk.is_last) {
    graph.result = chunk.output;
    graph.counts.clear();
  }
  std::set<ValueId> made;
  for (const Node& node : graph.nodes) made.insert(node.outputs.begin(), node.outputs.end());
  std::erase_if(graph.side_terms, [&](const Graph::SideTerm& term) {
    return term.is_of_head ? !chunk.is_last : !made.contains(term.value);
  });
  return graph;
}

}  // namespace lockstep
