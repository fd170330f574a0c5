#pragma once

#include <lockstep/compiler/plan/sketcher.h>

// What the searches through a job's layouts have in common.
namespace lockstep {

/// `given` with every pair of tensor and pipeline sizes that keeps tensor groups inside a node, and with no
/// other choice that they would rule out.
std::vector<Layout> meshes_for(const Layout& given, int ranks_per_node);

}  // namespace lockstep
