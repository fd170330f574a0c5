#pragma once

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// Orders the kernels so that they hide the collectives: first those that the next collective waits for, and
/// while they themselves have to wait, any other, such as a weight's gradient. No kernel moves past more than
/// `reach` collectives, which bounds the memory that this costs.
///
/// It goes by rough times, but the order of the collectives depends only on the graph's structure, and so is
/// the same on all ranks. No result changes by a bit.
Graph overlap_collectives(Graph graph, int reach);

}  // namespace lockstep
