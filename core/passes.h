#pragma once

#include <vector>

#include <lockstep/core/graph.h>

namespace lockstep {

/// Drops views, which run nothing, and every node whose results never reach a state.
void remove_dead_nodes(Graph& graph);

/// Moves each collective up to just after the last node that it depends on, so that the compute which
/// follows hides it.
void hoist_collectives(Graph& graph);

/// Makes every write to these states add to them: the graph of a first micro-batch becomes that of a later
/// one.
void accumulate_into(Graph& graph, const std::vector<StateRef>& states);

}  // namespace lockstep
