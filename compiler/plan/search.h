#pragma once

#include <lockstep/compiler/plan/job_plan.h>
#include <lockstep/compiler/plan/sketcher.h>

namespace lockstep {

/// Layouts that fit, from the fastest by its estimate on: the best that was found for each
/// mesh that had a chance. They offload no more than they must. A bitwise layout keeps its micro-batch size.
std::vector<JobPlan> fastest_layouts(const Experiment& experiment, Layout given, const Cluster& cluster);

/// Throws the `memory` error for a rank that needs more than it has, with the smallest change that would fit.
[[noreturn]] void refuse_for_memory(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                                    const MemoryNeed& need, size_t available);

/// `given` with all sizes of its groups and pipelines that keep tensor groups inside a node, and with no
/// other choice that they would rule out.
std::vector<Layout> meshes_for(const Layout& given, int ranks_per_node, const Experiment& experiment);

}  // namespace lockstep
