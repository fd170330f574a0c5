#pragma once

#include <string>

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Turns a graph that has no views into instructions with their streams, workspaces and events. Addresses are
/// left to the planner.
Section lower(const Graph& graph, std::string name, const Target& target);

}  // namespace lockstep
