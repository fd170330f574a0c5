#pragma once

#include <lockstep/core/graph/graph.h>
#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// A pass for a model's forward graph, as one rank of a tensor group of any size records it.
///  - It refuses an op that would make the sharded result differ from the unsharded one.
///  - It finds the placement of each parameter's gradient. That of a replicated weight is a partial sum if
///    the ranks use the weight on different features.
///  - A dropout of sharded features gets the masks that the unsharded one has.
Graph place_on_tensor_axis(Graph graph, const Axis& tensor);

/// A pass for a forward graph. Between a row layer and the next column layer, every rank of the tensor group
/// would do the same work on the same activations; after it, each works on its share of the tokens. The
/// all-reduce becomes a reduce-scatter, the ops that go row by row follow, and the first op that needs all
/// rows gets an all-gather, which backward repeats so that no whole tensor is kept.
///
/// The gradient of a weight that those ops read becomes a partial sum.
Graph shard_sequence(Graph graph, const Axis& tensor);

}  // namespace lockstep
