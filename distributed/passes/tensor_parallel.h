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
/// With several `slices`, a rank's share is its part of each, and each has its own collectives.
Graph shard_sequence(Graph graph, const Axis& tensor, int slices = 1);

/// Into how many slices, and at most `wanted`, a forward graph's tokens can be cut, with none under
/// `least_rows`. All ranks of the group get the same answer.
int choose_slices(const Graph& graph, const Axis& tensor, bool shards_sequence, int wanted,
                  int64_t least_rows);

/// A pass for a chunk. In its blocks, the tensor group's all-reduces and the ops that go row by row become
/// one node for each slice of the tokens. So one slice can be computed while another travels.
Graph cut_into_slices(Graph graph, const Axis& tensor, int slices);

}  // namespace lockstep
