#pragma once

#include <lockstep/compiler/plan/job_plan.h>

// What `lockstep plan` prints. With `by_op`, the count of ops of a step is also given for each op.
namespace lockstep {

/// What a plan is shown beside.
struct PlanAlternatives {
  std::span<const JobPlan> ranking;                    ///< What a search found, or empty if there was none.
  std::optional<double> step_seconds_without_bitwise;  ///< On the same layout, if that is bitwise.
};

std::string plan_as_text(const JobPlan& plan, const PlanAlternatives& alternatives,
                         const Experiment& experiment, const Cluster& cluster, bool by_op);
std::string plan_as_json(const JobPlan& plan, const PlanAlternatives& alternatives,
                         const Experiment& experiment, const Cluster& cluster, bool by_op);

}  // namespace lockstep
