#include <lockstep/train/plan/layout_space.h>

namespace lockstep {

std::vector<Layout> meshes_for(const Layout& given, int ranks_per_node) {
  std::vector<Layout> layouts;
  const int ranks = given.ranks;
  for (int tensor = 1; tensor <= std::min(ranks, ranks_per_node); ++tensor) {
    if (ranks % tensor != 0 || !tensor_groups_fit(tensor, ranks, ranks_per_node)) continue;
    for (int stages = 1; stages <= ranks / tensor; ++stages) {
      if (ranks / tensor % stages != 0) continue;
      ParallelConfig& parallel = layouts.emplace_back(given).parallel;
      parallel.tensor = tensor;
      parallel.pipeline = stages;
      parallel.sequence &= tensor > 1;
      if (stages == 1) parallel.interleave = 1;
    }
  }
  return layouts;
}

std::optional<JobPlan> try_layout(const Experiment& experiment, const Layout& layout,
                                  const Cluster& cluster) {
  if (layout.parallel.tensor > 1 && !experiment.model.is_tensor_parallel) return std::nullopt;
  try {
    return JobPlan::sketch(experiment, layout, cluster);
  } catch (const Error& error) {
    if (error.category != Category::config) throw;
    return std::nullopt;
  }
}

}  // namespace lockstep
