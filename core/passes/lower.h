#pragma once

#include <string>

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Turns a graph that has no views into instructions with their streams, workspaces and events. Addresses are
/// left to the planner.
Section lower(const Graph& graph, std::string name, const Target& target);

/// Adds every record and wait that a section needs; no other code creates one. A collective starts after the
/// compute listed before it. Compute waits for a collective as late as it can: just before it touches that
/// collective's memory, or at the end of the section. The same holds for a HostCopy.
void insert_events(Section& section);

/// Gives every state, temporary and workspace its address in one arena. Two temporaries share bytes only if
/// the events that are already there order them, so reuse adds no wait and costs no overlap.
void plan_memory(Program& program);

}  // namespace lockstep
