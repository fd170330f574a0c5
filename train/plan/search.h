#pragma once

#include <lockstep/train/plan/job_plan.h>

// Searches through the layouts of a job's ranks. Tensor groups stay inside a node.
namespace lockstep {

/// Layouts that fit, from the fastest by its estimate on: the best that was found for each pair of tensor and
/// pipeline sizes that had a chance.
std::vector<JobPlan> fastest_layouts(const Experiment& experiment, const Layout& given,
                                     const Cluster& cluster);

/// The overrides for a layout that fits and differs from `given` in the fewest keys, and in those by little.
std::optional<std::vector<std::string>> smallest_change(const Experiment& experiment, const Layout& given,
                                                        const Cluster& cluster);

/// Throws the `memory` error for a rank that needs more than it has, with the smallest change that would fit.
[[noreturn]] void refuse_for_memory(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                                    const MemoryNeed& need, size_t available);

}  // namespace lockstep
