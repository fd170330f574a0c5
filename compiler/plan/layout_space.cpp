#include <lockstep/compiler/plan/search.h>

namespace lockstep {

std::vector<Layout> meshes_for(const Layout& given, int ranks_per_node, int64_t experts) {
  constexpr int kMostExpertRanks = 16;  // each gets the tokens of all
  std::vector<Layout> layouts;
  const int ranks = given.ranks;
  for (int tensor = 1; tensor <= std::min(ranks, ranks_per_node); ++tensor) {
    if (ranks % tensor != 0 || !tensor_groups_fit(tensor, ranks, ranks_per_node)) continue;
    for (int stages = 1; stages <= ranks / tensor; ++stages) {
      if (ranks / tensor % stages != 0) continue;
      for (int expert = std::min(ranks / tensor / stages, kMostExpertRanks); expert >= 1; --expert) {
        if (ranks / tensor / stages % expert != 0 ||
            (experts == 0 ? expert > 1 : experts % (int64_t{expert} * tensor) != 0))
          continue;
        ParallelConfig& parallel = layouts.emplace_back(given).parallel;
        parallel.tensor = tensor;
        parallel.pipeline = stages;
        parallel.expert = expert;
        parallel.sequence &= tensor > 1;
        if (stages == 1) parallel.interleave = 1;
      }
    }
  }
  return layouts;
}

}  // namespace lockstep
