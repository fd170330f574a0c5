#pragma once

#include <string>

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Turns a graph into instructions with their streams, workspaces and events. Addresses are left to the
/// planner.
Section lower(Graph& graph, std::string name, const Target& target);

}  // namespace lockstep
