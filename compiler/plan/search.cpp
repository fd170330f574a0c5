#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include <lockstep/compiler/plan/search.h>

namespace lockstep {
namespace {

constexpr int kMostInterleave = 4;
constexpr std::array kRecomputes{Recompute::none, Recompute::selective, Recompute::full};

// What is left of a step with no bubble.
double busy_seconds(const JobPlan& plan) {
  return plan.estimate.step_seconds * (1 - plan.estimate.bubble);
}

// More stages win time through less ZeRO, less recompute, or shorter exchanges among replicas. So a pipeline
// that is clearly too slow with the least ZeRO rules out longer ones that recompute as much.
bool is_outrun(const Layout& layout, std::span<const JobPlan> ranking) {
  constexpr double kMostGain = 0.97;
  return std::ranges::any_of(ranking, [&](const JobPlan& plan) {
    const ParallelConfig& known = plan.layout.parallel;
    return known.tensor == layout.parallel.tensor && known.expert == layout.parallel.expert &&
           known.context == layout.parallel.context && known.pipeline > 1 && known.zero <= 1 &&
           plan.layout.recompute <= layout.recompute &&
           busy_seconds(plan) * kMostGain > ranking[0].estimate.step_seconds;
  });
}

// Saves memory only as far as it must, since each way to do so costs time.
std::optional<JobPlan> fastest_on(Layout layout, const Experiment& experiment, Sketcher& sketcher,
                                  std::span<const JobPlan> ranking) {
  std::optional<JobPlan> best;
  const auto consider = [&](const Layout& tried) {
    const std::optional<JobPlan> plan = sketcher.try_layout(tried);
    if (plan && (!best || plan->estimate.step_seconds < best->estimate.step_seconds)) best = plan;
    return plan;
  };

  layout.parallel.sequence = layout.parallel.tensor > 1;
  layout.parallel.interleave = 1;
  if (!layout.is_bitwise) layout.micro_batch.reset();
  const int least_zero = layout.peers() > 1 ? 1 : 0;
  int most_zero = 3 * least_zero;
  for (const Recompute recompute : kRecomputes) {
    layout.recompute = recompute;
    if (is_outrun(layout, ranking)) break;
    for (layout.parallel.zero = least_zero; layout.parallel.zero <= most_zero; ++layout.parallel.zero) {
      const std::optional<JobPlan> plan = consider(layout);
      // Very small passes are slow, so saving more can pay until they have a few thousand tokens.
      // Where every pass streams the weights from the host, none is large enough.
      const int64_t enough = layout.parallel.offload == Offload::all ? INT64_MAX : 2048;
      if (plan &&
          (plan->passes() == 1 || plan->micro_batch() * size_in_tokens(*experiment.train_format) >= enough))
        most_zero = layout.parallel.zero - 1;
    }
  }

  // A pipeline idles less with more chunks or smaller passes, as long as those stay efficient.
  if (!best || (!ranking.empty() && busy_seconds(*best) > ranking[0].estimate.step_seconds)) return best;
  const auto while_faster = [&](const std::function<bool(Layout&)>& change) {
    for (bool is_faster = best->layout.parallel.pipeline > 1; is_faster;) {
      const double seconds = best->estimate.step_seconds;
      Layout tried = best->layout;
      is_faster = change(tried) && consider(tried) && best->estimate.step_seconds < seconds;
    }
  };
  while_faster(
      [](Layout& tried) { return !tried.is_bitwise && (tried.micro_batch = *tried.micro_batch / 2) > 0; });
  while_faster([](Layout& tried) { return (tried.parallel.interleave *= 2) <= kMostInterleave; });
  return best;
}

// How much longer than its share of the products a step takes at least: for the other kernels, for padding,
// for the fullest stage, and for filling a pipeline.
double least_stretch(const Experiment& experiment, const Layout& layout, int blocks) {
  constexpr double kOtherKernels = 1.1;
  const int stages = layout.parallel.pipeline;
  const auto samples = static_cast<double>(experiment.samples_in_a_step());
  const double passes = std::ceil(samples / layout.replicas()) + (stages - 1.0) / kMostInterleave;
  return kOtherKernels * passes * layout.replicas() / samples *
         std::max(1.0, round_up(blocks, stages) / (blocks + 2.0));
}

void add_to_ranking(std::vector<JobPlan>& plans, const JobPlan& plan) {
  plans.push_back(plan);
  std::ranges::stable_sort(plans, {}, [](const JobPlan& one) { return one.estimate.step_seconds; });
}

std::vector<JobPlan> rank_meshes(std::span<const Layout> meshes, const Experiment& experiment,
                                 Sketcher& sketcher) {
  std::vector<JobPlan> plans;
  std::set<std::pair<int, int>>
      settled;  // tensor and context sizes at which more stages would have no memory to win and no time
  double work_seconds = 0;  // with no padding
  int blocks = 0;
  for (const Layout& mesh : meshes) {
    if (settled.contains({mesh.parallel.tensor, mesh.parallel.context})) continue;
    if (!plans.empty() &&
        least_stretch(experiment, mesh, blocks) * work_seconds > plans[0].estimate.step_seconds)
      continue;
    const std::optional<JobPlan> plan = fastest_on(mesh, experiment, sketcher, plans);
    if (!plan) continue;
    work_seconds = plan->estimate.ideal_seconds * plan->real_share();
    blocks = std::reduce(plan->blocks_by_chunk.begin(), plan->blocks_by_chunk.end());
    const bool saves_little = plan->layout.recompute == Recompute::none && plan->layout.parallel.zero <= 1 &&
                              mesh.parallel.expert == 1;
    if (saves_little && !plans.empty() && plan->estimate.step_seconds > plans[0].estimate.step_seconds)
      settled.emplace(mesh.parallel.tensor, mesh.parallel.context);
    add_to_ranking(plans, *plan);
  }
  return plans;
}

bool differ_only_in_experts(const Layout& one, const Layout& other) {
  return one.parallel.tensor == other.parallel.tensor && one.parallel.pipeline == other.parallel.pipeline &&
         one.parallel.context == other.parallel.context;
}

std::vector<JobPlan> fastest_with_its_offload(const Experiment& experiment, const Layout& given,
                                              const Cluster& cluster) {
  std::vector<Layout> meshes = meshes_for(given, cluster.ranks_per_node, experiment);
  std::ranges::stable_sort(meshes, {}, [](const Layout& layout) { return layout.parallel.pipeline; });

  // Experts are nearly always best shared by the widest group whose tokens stay within a node. So other
  // groups are tried only with the best of those, or if none of those fits.
  std::vector<Layout> likely, others;
  for (const Layout& mesh : meshes) {
    const bool is_first = likely.empty() || !differ_only_in_experts(likely.back(), mesh);
    const bool is_local =
        mesh.parallel.expert == 1 || mesh.parallel.expert * mesh.parallel.tensor <= cluster.ranks_per_node;
    (is_first && is_local ? likely : others).push_back(mesh);
  }
  Sketcher sketcher(experiment, cluster);
  std::vector<JobPlan> plans = rank_meshes(likely, experiment, sketcher);
  if (plans.empty()) return rank_meshes(others, experiment, sketcher);
  const Layout best = plans[0].layout;
  for (const Layout& mesh : others) {
    if (!differ_only_in_experts(mesh, best)) continue;
    if (const std::optional<JobPlan> plan = fastest_on(mesh, experiment, sketcher, plans))
      add_to_ranking(plans, *plan);
  }
  return plans;
}

}  // namespace

std::vector<JobPlan> fastest_layouts(const Experiment& experiment, Layout given, const Cluster& cluster) {
  std::vector<JobPlan> plans;
  for (const Offload offload : {Offload::none, Offload::optimizer, Offload::all}) {
    given.parallel.offload = offload;
    plans = fastest_with_its_offload(experiment, given, cluster);
    if (!plans.empty() || cluster.hardware.target.kind == DeviceKind::cpu) break;
  }
  return plans;
}

}  // namespace lockstep
