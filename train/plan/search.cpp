#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include <fmt/format.h>

#include <lockstep/train/config_units.h>
#include <lockstep/train/plan/micro_batch.h>
#include <lockstep/train/plan/search.h>

namespace lockstep {
namespace {

constexpr int kMostInterleave = 4;
constexpr std::array kRecomputes{Recompute::none, Recompute::selective, Recompute::full};

class Search {
 public:
  Search(const Experiment& experiment, const Layout& given, const Cluster& cluster)
      : experiment_(experiment), given_(given), cluster_(cluster) {}

  /// `given` with every pair of tensor and pipeline sizes, and no other choice that they would rule out.
  std::vector<Layout> meshes() const {
    std::vector<Layout> layouts;
    const int ranks = given_.ranks;
    for (int tensor = 1; tensor <= std::min(ranks, cluster_.ranks_per_node); ++tensor) {
      if (ranks % tensor != 0 || (ranks > cluster_.ranks_per_node && cluster_.ranks_per_node % tensor != 0))
        continue;
      for (int stages = 1; stages <= ranks / tensor; ++stages) {
        if (ranks / tensor % stages != 0) continue;
        ParallelConfig& parallel = layouts.emplace_back(given_).parallel;
        parallel.tensor = tensor;
        parallel.pipeline = stages;
        parallel.sequence &= tensor > 1;
        if (stages == 1) parallel.interleave = 1;
      }
    }
    return layouts;
  }

  /// Nothing also for a layout that does not suit the model.
  std::optional<JobPlan> sketch(const Layout& layout) const {
    try {
      return JobPlan::sketch(experiment_, layout, cluster_);
    } catch (const Error& error) {
      if (error.category != Category::config) throw;
      return std::nullopt;
    }
  }

  /// Whether this mesh fits if it saves all the memory that it can.
  bool can_fit(Layout layout) {
    const auto [known, is_new] = can_fit_.try_emplace({layout.parallel.tensor, layout.parallel.pipeline});
    layout.parallel.sequence = layout.parallel.tensor > 1;
    layout.parallel.interleave = 1;
    layout.recompute = Recompute::full;
    layout.micro_batch = least_micro_batch(experiment_, layout);
    // With few replicas and one large bucket, what ZeRO 3 has in transit can outweigh what it saves.
    for (const int zero : {3, 1}) {
      layout.parallel.zero = zero;
      if (is_new && !known->second) known->second = sketch(layout).has_value();
    }
    return known->second;
  }

  /// Saves memory only as far as it must, since each way to do so costs time.
  std::optional<JobPlan> fastest_on(Layout layout) {
    std::optional<JobPlan> best;
    const auto consider = [&](const Layout& tried) {
      const std::optional<JobPlan> plan = sketch(tried);
      if (plan && (!best || plan->estimate.step_seconds < best->estimate.step_seconds)) best = plan;
      return plan;
    };

    layout.parallel.sequence = layout.parallel.tensor > 1;
    layout.parallel.interleave = 1;
    layout.micro_batch.reset();
    const int least_zero = layout.replicas() > 1 ? 1 : 0;
    int most_zero = 3 * least_zero;
    for (const Recompute recompute : kRecomputes) {
      layout.recompute = recompute;
      for (layout.parallel.zero = least_zero; layout.parallel.zero <= most_zero; ++layout.parallel.zero) {
        const std::optional<JobPlan> plan = consider(layout);
        // Very small passes are slow, so saving more can pay until they have a few thousand tokens.
        if (plan && (plan->passes == 1 || plan->micro_batch * experiment_.train_length.value() >= 2048))
          most_zero = layout.parallel.zero - 1;
      }
    }

    // A pipeline idles less with more chunks or smaller passes, as long as those stay efficient.
    const auto while_faster = [&](const std::function<bool(Layout&)>& change) {
      for (bool is_faster = best && best->layout.parallel.pipeline > 1; is_faster;) {
        const double seconds = best->estimate.step_seconds;
        Layout tried = best->layout;
        is_faster = change(tried) && consider(tried) && best->estimate.step_seconds < seconds;
      }
    };
    while_faster([](Layout& tried) { return (tried.micro_batch = *tried.micro_batch / 2) > 0; });
    while_faster([](Layout& tried) { return (tried.parallel.interleave *= 2) <= kMostInterleave; });
    return best;
  }

 private:
  const Experiment& experiment_;
  const Layout& given_;
  const Cluster& cluster_;
  std::map<std::pair<int, int>, bool> can_fit_;
};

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

std::vector<std::string> changes(const Layout& given, const Layout& other) {
  std::vector<std::string> overrides = other.overrides();
  for (const std::string& unchanged : given.overrides()) std::erase(overrides, unchanged);
  return overrides;
}

// The keys that differ, and then roughly what the change costs in speed or in thought.
std::pair<size_t, double> distance(const Layout& given, const Layout& other) {
  const auto doublings = [](int a, int b) { return std::abs(std::log2(static_cast<double>(a) / b)); };
  const auto recompute_cost = [](const Layout& layout) {
    return std::array{0, 2, 6}.at(static_cast<size_t>(layout.recompute));
  };
  const ParallelConfig& before = given.parallel;
  const ParallelConfig& after = other.parallel;
  return {changes(given, other).size(),
          std::abs(after.zero - before.zero) + (after.sequence != before.sequence ? 1 : 0) +
              recompute_cost(other) - recompute_cost(given) + 4 * doublings(before.tensor, after.tensor) +
              5 * doublings(before.pipeline, after.pipeline)};
}

// Adds every combination of the ways to save more memory.
std::vector<Layout> with_savings(std::vector<Layout> layouts, const Experiment& experiment) {
  const auto branch = [&](const std::function<bool(Layout&)>& save_more) {
    for (size_t i = 0; i < layouts.size(); ++i) {
      if (Layout layout = layouts[i]; save_more(layout)) layouts.push_back(layout);
    }
  };
  const int given_zero = layouts[0].parallel.zero;
  for (const int zero : {1, 2, 3}) {
    branch([&](Layout& layout) {
      return layout.replicas() > 1 && zero != given_zero &&
             std::exchange(layout.parallel.zero, zero) == given_zero;
    });
  }
  branch([](Layout& layout) {
    return layout.parallel.tensor > 1 && !std::exchange(layout.parallel.sequence, true);
  });
  branch([](Layout& layout) { return std::exchange(layout.parallel.interleave, 1) > 1; });
  branch([&](Layout& layout) {
    const int64_t least = least_micro_batch(experiment, layout);
    return layout.micro_batch > least && std::exchange(layout.micro_batch, least);
  });
  branch([](Layout& layout) {
    const Recompute more = layout.recompute == Recompute::none ? Recompute::selective : Recompute::full;
    return std::exchange(layout.recompute, more) != more;
  });
  return layouts;
}

}  // namespace

std::vector<JobPlan> fastest_layouts(const Experiment& experiment, const Layout& given,
                                     const Cluster& cluster) {
  Search search(experiment, given, cluster);
  std::vector<Layout> meshes = search.meshes();
  std::ranges::stable_sort(meshes, {}, [](const Layout& layout) { return layout.parallel.pipeline; });
  std::vector<JobPlan> plans;
  std::set<int> settled;    // tensor sizes at which more stages would have no memory to win and no time
  double work_seconds = 0;  // with no padding
  int blocks = 0;
  for (const Layout& mesh : meshes) {
    if (settled.contains(mesh.parallel.tensor)) continue;
    if (!plans.empty() &&
        least_stretch(experiment, mesh, blocks) * work_seconds > plans[0].estimate.step_seconds)
      continue;
    const std::optional<JobPlan> plan = search.fastest_on(mesh);
    if (!plan) continue;
    work_seconds = plan->estimate.ideal_seconds * static_cast<double>(experiment.samples_in_a_step()) /
                   static_cast<double>(plan->passes * plan->micro_batch * mesh.replicas());
    blocks = std::reduce(plan->blocks_by_chunk.begin(), plan->blocks_by_chunk.end());
    const bool saves_little = plan->layout.recompute == Recompute::none && plan->layout.parallel.zero <= 1;
    if (saves_little && !plans.empty() && plan->estimate.step_seconds > plans[0].estimate.step_seconds)
      settled.insert(mesh.parallel.tensor);
    plans.push_back(*plan);
    std::ranges::stable_sort(plans, {}, [](const JobPlan& plan) { return plan.estimate.step_seconds; });
  }
  return plans;
}

std::optional<std::vector<std::string>> smallest_change(const Experiment& experiment, const Layout& given,
                                                        const Cluster& cluster) {
  Search search(experiment, given, cluster);
  std::multimap<std::pair<size_t, double>, Layout> by_distance;
  for (const Layout& layout : with_savings(search.meshes(), experiment))
    by_distance.emplace(distance(given, layout), layout);
  for (auto& [how_far, layout] : by_distance) {
    if (how_far.first == 0 || !search.can_fit(layout)) continue;
    // The smallest pass says whether it can fit. What is advised is the most that does.
    const bool shrinks_passes = layout.micro_batch != given.micro_batch;
    if (!given.micro_batch) layout.micro_batch = least_micro_batch(experiment, layout);
    if (!search.sketch(layout)) continue;
    if (!given.micro_batch || shrinks_passes) layout.micro_batch.reset();
    return changes(given, shrinks_passes ? search.sketch(layout).value().layout : layout);
  }
  return std::nullopt;
}

void refuse_for_memory(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                       const MemoryNeed& need, size_t available) {
  const auto change = smallest_change(experiment, given, cluster);
  fail(Category::memory, "the job does not fit: a rank needs {} ({} bytes), and {} {} ({} bytes)\n{}\n{}",
       format_size(need.peak()), need.peak(),
       need.is_on_gpu ? "its GPU has" : "its share of the host's memory is", format_size(available),
       available, need.description(),
       change ? fmt::format("The smallest change that fits: {}", fmt::join(*change, " "))
              : fmt::format("No layout of {} rank{} fits. Use more memory or more ranks, or a smaller model "
                            "or data.seq_len.",
                            given.ranks, given.ranks == 1 ? "" : "s"));
}

}  // namespace lockstep
