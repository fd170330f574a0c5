#pragma once

#include <lockstep/compiler/chunk_io.h>
#include <lockstep/compiler/weight_layout.h>
#include <lockstep/core/passes/offload.h>
#include <lockstep/core/passes/recompute.h>
#include <lockstep/core/runtime/program.h>
#include <lockstep/distributed/passes/data_parallel.h>

// The one list of passes, which training, evaluation, prediction and generation share. It runs in stretches,
// because the work fans out between them: a model has several chunks, and a chunk several sections.
namespace lockstep {

/// What passes know besides their graph.
struct PassContext {
  /// In training, the last chunk goes forward and backward in one section, and so saves nothing.
  bool has_two_halves() const { return trains && !chunk.is_last; }

  Mesh mesh{0, 1, 1};
  bool trains = false;
  bool shards_sequence = false;
  Recompute recompute = Recompute::none;
  bool is_bitwise = false;
  bool in_fp8 = false;
  int slices = 1;  ///< See choose_slices.

  // For a chunk and its sections:
  const WeightLayout* weights = nullptr;
  const Optimizer* optimizer = nullptr;  ///< If it trains.
  StateRef totals;
  Chunk chunk;
  ChunkSlot slot;

  // For a section:
  bool is_backward = false;
  Accumulation accumulation;
};

/// For the whole model's forward graph, as one rank records it.
Graph model_passes(Graph graph, const PassContext& c);

/// From that to all the work of one of a pipeline's chunks. Without a pipeline there is one.
Graph chunk_passes(Graph graph, const PassContext& c);

/// From that to one direction, for one kind of micro-batch.
Graph section_passes(Graph graph, const PassContext& c);

/// For any graph, also the optimizer's: lowers it to a further section of the program, and returns its index.
int add_section(Program& program, Graph graph, std::string name, const Target& target,
                const Offloading& offloading = {}, int slices = 1, bool keeps_ops_apart = false);

}  // namespace lockstep
