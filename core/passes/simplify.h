#pragma once

#include <map>
#include <vector>

#include <lockstep/core/graph/graph.h>

namespace lockstep {

/// Drops views, which run nothing, and every node whose results reach neither a state nor another rank.
void remove_dead_nodes(Graph& graph);

/// Moves each collective that is not pinned up to just after the last node that it depends on, so that the
/// compute which follows hides it.
void hoist_collectives(Graph& graph);

/// Makes every write to this state add to it: the graph of a first micro-batch becomes that of a later
/// one.
void accumulate_into(Graph& graph, const StateRef& state);

/// Moves all that is in each of these storages to the memory that starts where its home does.
void relocate(Graph& graph, const std::map<Storage, Value>& homes);

/// Splits a differentiated graph, so that other work can come between its halves. It keeps the forward
/// nodes and returns the others. What these need of those is put in `saved`, from its offset on; the offset
/// is left at the end of that.
std::vector<Node> split_off_backward(Graph& graph, StateRef& saved);

}  // namespace lockstep
