#pragma once

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// Which of a block's activations the backward pass makes again, so that they need not be kept for it.
enum class Recompute {
  none,       ///< Only the results of transient nodes.
  selective,  ///< Also those that are cheap: see Op::remake.
  full,       ///< All. What is kept is the block's input.
};

/// A pass for a graph that has been differentiated. Each activation is made just before backward needs it,
/// from the same inputs and dropout counters, and so has the same bits.
Graph recompute_activations(Graph graph, Recompute mode);

}  // namespace lockstep
