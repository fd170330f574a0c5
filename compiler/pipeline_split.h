#pragma once

#include <lockstep/distributed/passes/pipeline_chunks.h>
#include <lockstep/optim/parameter_store.h>

namespace lockstep {

/// Where a pipeline cuts a model's forward graph, so that its chunks have about the same work.
class PipelineSplit {
 public:
  /// The graph and the parameters must outlive it.
  PipelineSplit(const Graph& graph, std::span<const ParameterSpec> parameters, int chunk_count);

  /// For each parameter, where this stage uses it.
  std::vector<std::optional<ParameterUse>> uses_on(const Axis& pipeline) const;

  std::vector<int> blocks_by_chunk;
  std::vector<Chunk> chunks;

 private:
  /// Where a parameter is read: in which blocks, of which `graph.blocks` stands for the head.
  using Readers = std::vector<int>;

  void find_readers();
  int head_in_blocks() const;

  const Graph& graph_;
  std::span<const ParameterSpec> specs_;
  std::vector<Readers> readers_;
};

}  // namespace lockstep
