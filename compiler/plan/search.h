#pragma once

#include <lockstep/compiler/plan/job_plan.h>

namespace lockstep {

/// Layouts that fit, from the fastest by its estimate on: the best that was found for each pair of tensor and
/// pipeline sizes that had a chance.
std::vector<JobPlan> fastest_layouts(const Experiment& experiment, const Layout& given,
                                     const Cluster& cluster);

}  // namespace lockstep
