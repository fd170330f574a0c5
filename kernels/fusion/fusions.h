#pragma once

#include <lockstep/core/graph/graph.h>

// Passes that turn several nodes into one kernel. Each is a pattern and a replacement: see
// core/passes/pattern.h.
namespace lockstep {

/// For a forward graph: an add that a norm follows becomes part of the norm. This is what lets a model say
/// `x + layer(norm(x))` and still read and write the residual stream once.
Graph fuse_residual_norms(Graph graph);

/// For a forward graph: a ReLU that follows a batch or group norm becomes part of it, and so does a residual
/// that is added between the two.
Graph fuse_rectified_norms(Graph graph);

/// For a forward graph: a product reads a matrix as it lies, and not a transposed copy of it.
Graph fuse_transposed_operands(Graph graph);

/// For a section without dead nodes: neighbouring element-wise ops that depend on each other become one
/// kernel, which gives the same bits and writes only what other nodes read.
Graph fuse_chains(Graph graph);

/// For a differentiated graph. A bias's gradient is the column sum of its layer's dy. Where the backward
/// kernel of an activation or a norm makes that dy, it takes the sum too, which saves reading dy again.
Graph fuse_bias_gradients(Graph graph);

/// For a differentiated BF16 graph. The products of the blocks' layers take E4M3 operands, and gradients in
/// E5M2, where their widths are multiples of 16. An activation whose result only they read is done by the
/// cast, and backward keeps the FP8 transpose of an input in place of the input.
Graph multiply_in_fp8(Graph graph);

/// For `train.bitwise` on CPUs, where ranks have more threads if they are fewer. Refuses a convolution unless
/// there is one thread.
Graph ignore_threads(Graph graph, int threads);

}  // namespace lockstep
