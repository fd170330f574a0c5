#include <lockstep/compiler/plan/search.h>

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

}  // namespace lockstep
