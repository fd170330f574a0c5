#include <array>
#include <cmath>
#include <map>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/compiler/plan/micro_batch.h>
#include <lockstep/compiler/plan/search.h>
#include <lockstep/core/settings/units.h>

namespace lockstep {
namespace {

// Whether this mesh fits if it saves all the memory that it can.
bool can_fit(Layout layout, const Experiment& experiment, Sketcher& sketcher) {
  layout.parallel.sequence = layout.parallel.tensor > 1;
  layout.parallel.interleave = 1;
  layout.recompute = Recompute::full;
  layout.micro_batch = least_micro_batch(experiment, layout);
  // With few replicas and one large bucket, what ZeRO 3 has in transit can outweigh what it saves.
  return std::ranges::any_of(std::array{3, 1}, [&](int zero) {
    layout.parallel.zero = zero;
    return sketcher.try_layout(layout).has_value();
  });
}

std::vector<std::string> changes(const Layout& given, const Layout& other) {
  std::vector<std::string> overrides = other.overrides(/*has_experts=*/true);
  for (const std::string& unchanged : given.overrides(/*has_experts=*/true)) std::erase(overrides, unchanged);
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
              5 * doublings(before.pipeline, after.pipeline) + doublings(before.expert, after.expert)};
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

// The overrides for a layout that fits and differs from `given` in the fewest keys, and in those by little.
std::optional<std::vector<std::string>> smallest_change(const Experiment& experiment, const Layout& given,
                                                        const Cluster& cluster) {
  std::multimap<std::pair<size_t, double>, Layout> by_distance;
  for (const Layout& layout :
       with_savings(meshes_for(given, cluster.ranks_per_node, experiment.model.experts()), experiment))
    by_distance.emplace(distance(given, layout), layout);
  Sketcher sketcher(experiment, cluster);
  std::map<std::array<int, 3>, bool> hopeful_meshes;
  for (auto& [how_far, layout] : by_distance) {
    const auto [is_hopeful, is_new] = hopeful_meshes.try_emplace(
        {layout.parallel.tensor, layout.parallel.pipeline, layout.parallel.expert});
    if (is_new) is_hopeful->second = can_fit(layout, experiment, sketcher);
    if (how_far.first == 0 || !is_hopeful->second) continue;
    // The smallest pass says whether it can fit. What is advised is the most that does.
    const bool shrinks_passes = layout.micro_batch != given.micro_batch;
    if (!given.micro_batch) layout.micro_batch = least_micro_batch(experiment, layout);
    const std::optional<JobPlan> least = sketcher.try_layout(layout);
    if (!least) continue;
    if (!given.micro_batch || shrinks_passes) layout.micro_batch.reset();
    return changes(given, shrinks_passes ? sketcher.try_layout(layout).value_or(*least).layout : layout);
  }
  return std::nullopt;
}

}  // namespace

void refuse_for_memory(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                       const MemoryNeed& need, size_t available) {
  const auto change = smallest_change(experiment, given, cluster);
  const bool fits_without_snapshot = !need.is_on_gpu && need.peak() - need.snapshot <= available;
  fail(Category::memory, "the job does not fit: a rank needs {} ({} bytes), and {} {} ({} bytes)\n{}\n{}{}",
       format_size(need.peak()), need.peak(),
       need.is_on_gpu ? "its GPU has" : "its share of the host's memory is", format_size(available),
       available, need.description(),
       change ? fmt::format("The smallest change that fits: {}", fmt::join(*change, " "))
              : fmt::format("No layout of {} rank{} fits. Use more memory or more ranks, or a smaller model "
                            "or {}.",
                            given.ranks, given.ranks == 1 ? "" : "s",
                            experiment.needs_one_pass()           ? "batch, or train.allow_accumulation=true"
                            : are_arrays(experiment.needs.inputs) ? "smaller samples"
                                                                  : "data.seq_len"),
       fits_without_snapshot
           ? "\nIt fits with checkpoint.every=0, but a crash then loses all steps since the last stop."
           : "");
}

}  // namespace lockstep
