#pragma once

#include <lockstep/compiler/plan/job_plan.h>

namespace lockstep {

/// Gathers a plan from ranks' programs.
class RankSurvey {
 public:
  RankSurvey(const Experiment& experiment, const Layout& layout, const Cluster& cluster)
      : experiment_(experiment), cluster_(cluster), plan_{layout}, stages_(layout.parallel.pipeline) {}

  int rank_at(int stage, int peer, int in_group) const {
    return (stage * plan_.layout.peers() + peer) * plan_.layout.parallel.tensor + in_group;
  }

  std::unique_ptr<RankProgram> add(int rank, RankProgram::Sizes sizes = RankProgram::Sizes::all);

  /// Lets `program` stand for another stage too, if that does the same work in no more memory.
  bool add_alike(const RankProgram& program, int stage);

  const JobPlan& so_far() const { return plan_; }
  bool fits() const { return plan_.fits; }

  /// Once every stage has its times.
  JobPlan finish();

 private:
  const Experiment& experiment_;
  const Cluster& cluster_;
  JobPlan plan_;
  std::vector<StageTimes> stages_;
};

}  // namespace lockstep
