#include <deque>
#include <map>

#include <lockstep/core/activity.h>
#include <lockstep/core/verify_collectives.h>
#include <lockstep/train/plan/job_plan.h>
#include <lockstep/train/plan/micro_batch.h>

namespace lockstep {
namespace {

/// Gathers a plan from ranks' programs.
class Survey {
 public:
  Survey(const Experiment& experiment, const Layout& layout, const Cluster& cluster)
      : experiment_(experiment), cluster_(cluster), plan_{layout}, stages_(layout.parallel.pipeline) {}

  int rank_at(int stage, int replica, int in_group) const {
    return (stage * plan_.layout.replicas() + replica) * plan_.layout.parallel.tensor + in_group;
  }

  std::unique_ptr<RankProgram> add(int rank) {
    activity::beat();
    auto program = std::make_unique<RankProgram>(experiment_, plan_.layout, rank, cluster_.hardware.target);
    const MemoryNeed need = MemoryNeed::of(*program, experiment_.config);
    if (need.peak() > plan_.memory.peak()) {
      plan_.fullest_rank = rank;
      plan_.memory = need;
      plan_.census = Census::of(program->program(), program->routines().front()->calls);
      plan_.slow_routes = slow_routes_of(*program, experiment_, cluster_.hardware);
      plan_.fits = need.peak() <= cluster_.hardware.memory_bytes;
    }
    const BatchRoutine& routine = *program->routines().front();
    plan_.split = routine.split;
    plan_.typical = routine.typical;
    plan_.blocks_by_chunk = program->blocks_by_chunk();
    if (program->mesh().tensor.is_last())
      stages_[program->mesh().pipeline.index] = StageTimes::of(*program, cluster_);
    return program;
  }

  bool fits_so_far() const { return plan_.fits; }
  bool is_tight() const { return plan_.memory.peak() > cluster_.hardware.memory_bytes / 100 * 97; }

  JobPlan finish() {
    plan_.estimate = Estimate::of(stages_);
    return plan_;
  }

 private:
  const Experiment& experiment_;
  const Cluster& cluster_;
  JobPlan plan_;
  std::vector<StageTimes> stages_;
};

// Where shares are uneven, the last rank of a tensor group has a large one. Others can still need a little
// more, which matters only if room is tight.
std::optional<JobPlan> sketch_as_given(const Experiment& experiment, const Layout& layout,
                                       const Cluster& cluster) {
  Survey survey(experiment, layout, cluster);
  for (int stage = 0; stage < layout.parallel.pipeline; ++stage) {
    survey.add(survey.rank_at(stage, 0, layout.parallel.tensor - 1));
    if (!survey.fits_so_far()) return std::nullopt;
  }
  for (int stage = 0; survey.is_tight() && stage < layout.parallel.pipeline; ++stage) {
    for (const int replica : {0, layout.replicas() - 1}) {
      for (int in_group = 0; in_group < layout.parallel.tensor; ++in_group) {
        survey.add(survey.rank_at(stage, replica, in_group));
        if (!survey.fits_so_far()) return std::nullopt;
      }
    }
  }
  return survey.finish();
}

JobPlan verify_as_given(const Experiment& experiment, const Layout& layout, const Cluster& cluster) {
  Survey survey(experiment, layout, cluster);
  std::deque<Itinerary> itineraries;
  std::vector<std::vector<const Itinerary*>> by_trial;
  const int replicas = layout.replicas();
  for (int stage = 0; stage < layout.parallel.pipeline; ++stage) {
    for (int replica = 0; replica < replicas; ++replica) {
      for (int in_group = 0; in_group < layout.parallel.tensor; ++in_group) {
        if (replica > 0 && replica < replicas - 1) {
          for (auto& ranks : by_trial) ranks.push_back(ranks[survey.rank_at(stage, 0, in_group)]);
          continue;
        }
        const std::unique_ptr<RankProgram> program = survey.add(survey.rank_at(stage, replica, in_group));
        program->verify();
        const std::vector<Routine> trials = program->trials();
        by_trial.resize(trials.size());
        for (size_t i = 0; i < trials.size(); ++i)
          by_trial[i].push_back(&itineraries.emplace_back(itinerary_of(program->program(), trials[i])));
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
  const auto fits = [&](const Layout& tried) {
    return sketch_as_given(experiment, tried, cluster).has_value();
  };
  return verify_as_given(experiment, with_micro_batch(layout, experiment, cluster.hardware.target.kind, fits),
                         cluster);
}

std::optional<JobPlan> JobPlan::sketch(const Experiment& experiment, const Layout& layout,
                                       const Cluster& cluster) {
  if (least_memory(experiment, layout) > cluster.hardware.memory_bytes) return std::nullopt;
  std::map<int64_t, std::optional<JobPlan>> by_micro_batch;
  const auto plan_for = [&](const Layout& tried) -> const std::optional<JobPlan>& {
    const auto [known, is_new] = by_micro_batch.try_emplace(*tried.micro_batch);
    if (is_new) known->second = sketch_as_given(experiment, tried, cluster);
    return known->second;
  };
  const auto fits = [&](const Layout& tried) { return plan_for(tried).has_value(); };
  return plan_for(with_micro_batch(layout, experiment, cluster.hardware.target.kind, fits));
}

}  // namespace lockstep
