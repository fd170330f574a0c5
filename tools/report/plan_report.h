#pragma once

#include <lockstep/compiler/plan/job_plan.h>

// What `lockstep plan` prints. `ranking` is what a search found, or empty if there was none.
// With `by_op`, the count of ops of a step is also given for each op.
namespace lockstep {

std::string plan_as_text(const JobPlan& plan, std::span<const JobPlan> ranking, const Experiment& experiment,
                         const Cluster& cluster, bool by_op);
std::string plan_as_json(const JobPlan& plan, std::span<const JobPlan> ranking, const Experiment& experiment,
                         const Cluster& cluster, bool by_op);

}  // namespace lockstep
