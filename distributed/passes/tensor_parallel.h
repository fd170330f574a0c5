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

}  // namespace lockstep
