#pragma once

#include <set>

#include <lockstep/core/graph/graph.h>
#include <lockstep/distributed/mesh.h>

namespace lockstep {

/// A pass for a forward graph. Between a row layer and the next column layer, every rank of the tensor group
/// would do the same work on the same activations; after it, each works on its share of the tokens. The
/// all-reduce becomes a reduce-scatter, the ops that go row by row follow, and the first op that needs all
/// rows gets an all-gather, which backward repeats so that no whole tensor is kept.
///
/// Returns the other storages that those ops read. Where that is a weight, its gradient is now only this
/// rank's part of a sum.
std::set<Storage> share_out_tokens(Graph& graph, const Axis& tensor);

}  // namespace lockstep
