#pragma once

#include <lockstep/core/graph/graph.h>
#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// A pass for a forward graph. Between a row layer and the next column layer, every rank of the tensor group
/// would do the same work on the same activations; after it, each works on its share of the tokens. The
/// all-reduce becomes a reduce-scatter, the ops that go row by row follow, and the first op that needs all
/// rows gets an all-gather, which backward repeats so that no whole tensor is kept.
///
/// The gradient of a weight that those ops read becomes a partial sum.
Graph shard_sequence(Graph graph, const Axis& tensor);

}  // namespace lockstep
