#include <deque>
#include <set>

#include <lockstep/compiler/plan/job_plan.h>
#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/compiler/plan/rank_survey.h>
#include <lockstep/compiler/plan/sketcher.h>
#include <lockstep/core/verify/collectives.h>

namespace lockstep {
namespace {

JobPlan verify_as_given(const Experiment& experiment, const Layout& layout, const Cluster& cluster) {
  RankSurvey survey(experiment, layout, cluster);
  std::deque<CollectiveOrder> orders;
  std::vector<std::vector<const CollectiveOrder*>> by_trial;
  const int peers = layout.peers();
  const auto add_rank = [&](int rank) {
    const std::unique_ptr<RankProgram> program = survey.add(rank);
    program->verify();
    const std::vector<Routine> trials = program->trials();
    by_trial.resize(trials.size(), std::vector<const CollectiveOrder*>(layout.ranks));
    for (size_t i = 0; i < trials.size(); ++i)
      by_trial[i][rank] = &orders.emplace_back(collective_order_of(program->program(), trials[i]));
  };
  // The other peers are like the first, unless they must run passes of the same sizes as the last.
  const int first_beside_the_last = peers - layout.parallel.context * layout.parallel.expert;
  for (int stage = 0; stage < layout.parallel.pipeline; ++stage) {
    for (const int peer : std::set{0, peers - 1}) {
      for (int in_group = 0; in_group < layout.parallel.tensor; ++in_group)
        add_rank(survey.rank_at(stage, peer, in_group));
    }
    for (int peer = 1; peer < peers - 1; ++peer) {
      const int like = peer < first_beside_the_last ? 0 : peers - 1;
      for (int in_group = 0; in_group < layout.parallel.tensor; ++in_group) {
        for (auto& ranks : by_trial)
          ranks[survey.rank_at(stage, peer, in_group)] = ranks[survey.rank_at(stage, like, in_group)];
      }
    }
  }
  for (const auto& ranks : by_trial) verify_collectives(ranks);
  return survey.finish();
}

}  // namespace

double JobPlan::real_share() const {
  if (typical.tokens > 0)
    return static_cast<double>(typical.tokens) / static_cast<double>(typical.computed_tokens);
  int64_t rows = 0;
  for (const Pass& pass : typical.passes) rows += split->sizes()[pass.size].rows * layout.replicas();
  return static_cast<double>(split->global_rows()) / static_cast<double>(rows);
}

JobPlan JobPlan::verified(const Experiment& experiment, const Layout& layout, const Cluster& cluster) {
  Sketcher sketcher(experiment, cluster);
  const auto fits = [&](const Layout& tried) { return sketcher.sketch_as_given(tried).has_value(); };
  return verify_as_given(experiment, with_micro_batch(layout, experiment, cluster.hardware.target.kind, fits),
                         cluster);
}

}  // namespace lockstep
