#pragma once

#include <map>
#include <vector>

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// Drops the nodes that are there only for the checks of placements. Their readers read their inputs.
Graph remove_annotations(Graph graph);

/// Drops views, which run nothing, and every node whose results reach neither a state nor another rank.
Graph remove_dead_nodes(Graph graph);

/// Moves each collective that is not pinned up to just after the last node that it depends on, so that the
/// compute which follows hides it.
Graph hoist_collectives(Graph graph);

/// Makes every write to this state add to it: the graph of a first micro-batch becomes that of a later
/// one.
Graph accumulate_into(Graph graph, const StateRef& state);

/// For a differentiated graph, so that other work can come between its halves: moves what backward needs of
/// forward to `saved`, from its offset on.
Graph save_for_backward(Graph graph, StateRef saved);

/// One of those halves.
Graph keep_half(Graph graph, bool backward);

/// Moves all that is in each of these storages to the memory that starts where its home does.
void relocate(Graph& graph, const std::map<Storage, Value>& homes);

}  // namespace lockstep
