#pragma once

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// A pass for a differentiated graph. A bias's gradient is the column sum of its layer's dy: where the
/// backward kernel of an activation or a norm makes that dy, this has it take the sum too, which saves
/// reading dy again.
void fuse_bias_gradients(Graph& graph);

}  // namespace lockstep
