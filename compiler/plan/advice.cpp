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
  if (!layout.is_bitwise) layout.micro_batch = least_micro_batch(experiment, layout);
  // With few replicas and one large bucket, what ZeRO 3 has in transit can outweigh what it saves.
  return std::ranges::any_of(std::array{3, 1}, [&](int zero) {
    layout.parallel.zero = zero;
    return sketcher.try_layout(layout).has_value();
  });
}

std::vector<std::string> changes(const Layout& given, const Layout& other) {
  std::vector<std::string> overrides = other.overrides(given.parallel);
  for (const std::string& unchanged : given.overrides(other.parallel)) std::erase(overrides, unchanged);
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
              5 * doublings(before.pipeline, after.pipeline) + doublings(before.expert, after.expert) +
              3 * doublings(before.context, after.context)};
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
      return layout.peers() > 1 && zero != given_zero &&
             std::exchange(layout.parallel.zero, zero) == given_zero;
    });
  }
  branch([](Layout& layout) {
    return layout.parallel.tensor > 1 && !std::exchange(layout.parallel.sequence, true);
  });
  branch([](Layout& layout) { return std::exchange(layout.parallel.interleave, 1) > 1; });
  branch([&](Layout& layout) {
    const int64_t least = least_micro_batch(experiment, layout);
    return !layout.is_bitwise && layout.micro_batch > least && std::exchange(layout.micro_batch, least);
  });
  branch([](Layout& layout) {
    const Recompute more = layout.recompute == Recompute::none ? Recompute::selective : Recompute::full;
    return std::exchange(layout.recompute, more) != more;
  });
  return layouts;
}

// The overrides for a layout that fits and differs from `given` in the fewest keys, and in those by little.
std::optional<std::vector<std::string>> smallest_change(const Experiment& experiment, const Layout& given,
                                                        Offload offload, const Cluster& cluster) {
  Layout start = given;
  start.parallel.offload = offload;
  std::multimap<std::pair<size_t, double>, Layout> by_distance;
  for (const Layout& layout : with_savings(meshes_for(start, cluster.ranks_per_node, experiment), experiment))
    by_distance.emplace(distance(given, layout), layout);
  Sketcher sketcher(experiment, cluster);
  std::map<std::array<int, 4>, bool> hopeful_meshes;
  for (auto& [how_far, layout] : by_distance) {
    const auto [is_hopeful, is_new] = hopeful_meshes.try_emplace(
        {layout.parallel.tensor, layout.parallel.pipeline, layout.parallel.expert, layout.parallel.context});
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

// By doubling, with no pipeline and nothing offloaded.
std::optional<int> ranks_that_fit(const Experiment& experiment, const Layout& given, Cluster cluster) {
  constexpr int kMostTimes = 64;
  constexpr int kUsualNode = 8;
  if (cluster.ranks_per_node == given.ranks) cluster.ranks_per_node = std::max(given.ranks, kUsualNode);
  Layout more{.ranks = given.ranks,
              .parallel = {.bucket_bytes = given.parallel.bucket_bytes},
              .micro_batch = given.micro_batch,
              .is_bitwise = given.is_bitwise};
  while ((more.ranks *= 2) <= kMostTimes * given.ranks) {
    Sketcher sketcher(experiment, cluster);
    for (const Layout& mesh : meshes_for(more, cluster.ranks_per_node, experiment)) {
      if (mesh.parallel.pipeline == 1 && can_fit(mesh, experiment, sketcher)) return more.ranks;
    }
  }
  return std::nullopt;
}

// These change what is trained, so they are only named.
std::string other_ways(const Experiment& experiment, const MemoryNeed& need, size_t available) {
  const Config& config = experiment.config;
  const size_t lacking = need.peak() - std::min(need.peak(), available);
  std::string text;
  const auto name = [&](std::string_view way, size_t saved) {
    if (saved >= lacking) text += fmt::format("\n{} would save about {}.", way, format_size(saved));
  };
  const size_t of_training = need.gradients + need.optimizer;
  if (experiment.model_folder && !config.tuning.lora) name("LoRA", of_training);
  if (experiment.model_folder && !config.tuning.quantization && (config.tuning.lora || of_training < lacking))
    name("LoRA with finetune.quantize=q4_0", of_training + need.weights / 3 * 2);
  if (config.precision == DType::f32) name("precision=bf16", need.activations / 2);
  return text;
}

std::string advice_for(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                       const MemoryNeed& need, size_t available) {
  auto change = smallest_change(experiment, given, given.parallel.offload, cluster);
  const std::string besides = change ? "" : other_ways(experiment, need, available);
  for (const Offload more : {Offload::optimizer, Offload::all}) {
    if (!change && need.is_on_gpu && more > given.parallel.offload)
      change = smallest_change(experiment, given, more, cluster);
  }
  if (change) return fmt::format("The smallest change that fits: {}{}", fmt::join(*change, " "), besides);
  const std::optional<int> ranks = ranks_that_fit(experiment, given, cluster);
  return fmt::format(
      "No layout of {} rank{} fits{}. Use more memory or more ranks, or a smaller model or {}.{}",
      given.ranks, given.ranks == 1 ? "" : "s", ranks ? fmt::format(", but one of {} does", *ranks) : "",
      given.is_bitwise                      ? "train.micro_batch_size"
      : experiment.needs_one_pass()         ? "batch, or train.allow_accumulation=true"
      : are_arrays(experiment.needs.inputs) ? "smaller samples"
                                            : "data.seq_len",
      besides);
}

}  // namespace

void refuse_for_memory(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                       const MemoryNeed& need, size_t available) {
  const bool fits_without_snapshot = !need.is_on_gpu && need.peak() - need.snapshot <= available;
  fail(Category::memory, "the job does not fit: a rank needs {} ({} bytes), and {} {} ({} bytes)\n{}\n{}{}",
       format_size(need.peak()), need.peak(),
       need.is_on_gpu ? "its GPU has" : "its share of the host's memory is", format_size(available),
       available, need.description(), advice_for(experiment, given, cluster, need, available),
       fits_without_snapshot
           ? "\nIt fits with checkpoint.every=0, but a crash then loses all steps since the last stop."
           : "");
}

}  // namespace lockstep
