#pragma once

#include <lockstep/core/graph/graph.h>

// Passes that turn several nodes into one kernel. Each is a pattern and a replacement: see
// core/passes/pattern.h.
namespace lockstep {

/// For a forward graph: an add that a norm follows becomes part of the norm. This is what lets a model say
/// `x + layer(norm(x))` and still read and write the residual stream once.
Graph fuse_residual_norms(Graph graph);

/// For a differentiated graph. A bias's gradient is the column sum of its layer's dy. Where the backward
/// kernel of an activation or a norm makes that dy, it takes the sum too, which saves reading dy again.
Graph fuse_bias_gradients(Graph graph);

}  // namespace lockstep
