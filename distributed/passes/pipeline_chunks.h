#pragma once

#include <optional>
#include <span>
#include <vector>

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// Consecutive blocks of a model. The first chunk also has all that comes before them, and the last all that
/// comes after. Of P stages, stage s runs the chunks s, s + P, and so on.
struct Chunk {
  size_t first_node = 0;
  size_t nodes = 0;
  std::optional<ValueId> consulted_input;  ///< The same two for a model that runs beside it.
  std::optional<ValueId> consulted_output;
  bool is_last = false;
  std::optional<ValueId> input;   ///< From the chunk before.
  std::optional<ValueId> output;  ///< For the chunk after.
};

/// Enough to tell whether two chunks do the same work.
struct ChunkSize {
  static ChunkSize of(const Chunk& chunk, const Graph& graph);
  bool operator==(const ChunkSize&) const = default;

  size_t nodes = 0;
  size_t bytes = 0;  ///< Of all their operands.
};

/// How many blocks each chunk gets: at least one, and as evenly as can be if the head counts as
/// `head_blocks` more. Later chunks get the odd ones, since fewer micro-batches wait there.
std::vector<int> share_out_blocks(int blocks, int head_blocks, int chunks);

std::vector<int> chunk_of_each_block(std::span<const int> blocks_by_chunk);

/// For a forward graph. Refuses a model that passes anything but one tensor from a chunk to the next.
std::vector<Chunk> find_chunks(const Graph& graph, std::span<const int> blocks_by_chunk);

/// A pass from the graph of a model to that of one of its chunks.
Graph keep_chunk(Graph graph, const Chunk& chunk);

}  // namespace lockstep
