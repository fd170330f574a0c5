#pragma once

#include <lockstep/distributed/passes/pipeline_chunks.h>
#include <lockstep/distributed/pipeline/stage_plan.h>
#include <lockstep/optim/optimizer.h>

// Where a chunk's graph finds its input and leaves its results.
namespace lockstep {

/// The start of the state that the last chunk leaves its sums in. The side terms follow.
struct Totals {
  static constexpr int64_t kWords = 4;

  float loss_sum;
  float targets;
  float correct;  ///< This and the next are 0 unless an evaluation has an accuracy.
  float judged;
};

/// A chunk's memory for one micro-batch in flight: its input, a mailbox, and what forward saves for backward.
/// The mailbox has the output until that is sent, then the output's gradient, and at last the input's.
struct ChunkSlot {
  ChunkSlot() = default;
  ChunkSlot(const Graph& model, const Chunk& chunk, int state);

  /// How much of it a chunk's graph uses.
  size_t bytes_for(const Graph& graph) const;

  /// The graph that sends a chunk's result or gradient to its neighbour, or receives one.
  Graph transfer(const StagePlan::Item& item, const Axis& stages) const;

  StateRef input, output, input_gradient, saved;
  StateRef consulted_input, consulted_output;
};

// Passes, in their order.

/// The chunk's result, unless that is the loss, and its side terms.
Graph store_outputs(Graph graph, const Chunk& chunk, const ChunkSlot& slot, const StateRef& totals);

/// Records backward. Weights' gradients go straight to their buckets, and the input's to the mailbox.
Graph add_backward(Graph graph, const ChunkSlot& slot, const ParameterStore& weights,
                   const Optimizer& optimizer);

/// The loss and its counts. Backward can be what computes the loss, so this comes after it.
Graph store_loss(Graph graph, const StateRef& totals);

Graph place_input(Graph graph, const Chunk& chunk, const ChunkSlot& slot);

}  // namespace lockstep
