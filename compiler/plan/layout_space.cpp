#include <ranges>

#include <lockstep/compiler/plan/search.h>

namespace lockstep {
namespace {

/// The divisors of `total` up to `most`, in rising order.
std::vector<int> divisors_of(int total, int64_t most) {
  std::vector<int> divisors;
  for (int size = 1; size <= std::min<int64_t>(total, most); ++size) {
    if (total % size == 0) divisors.push_back(size);
  }
  return divisors;
}

void add_with_expert_groups(Layout layout, int64_t experts, std::vector<Layout>& layouts) {
  constexpr int kMostExpertRanks = 16;  // each gets the tokens of all
  const std::vector<int> sizes = divisors_of(layout.replicas(), experts > 0 ? kMostExpertRanks : 1);
  for (const int size : std::views::reverse(sizes)) {
    layout.parallel.expert = size;
    if (experts % (int64_t{size} * layout.parallel.tensor) == 0) layouts.push_back(layout);
  }
}

}  // namespace

std::vector<Layout> meshes_for(const Layout& given, int ranks_per_node, const Experiment& experiment) {
  // Shorter rows are better shared out whole, among more replicas.
  constexpr int64_t kLeastTokensOfARank = 8192;
  const int64_t length = experiment.train_format ? tokens_in(*experiment.train_format) : 0;
  const int64_t most_context =
      given.is_bitwise ? 1 : std::max<int64_t>(given.parallel.context, length / kLeastTokensOfARank);
  std::vector<Layout> layouts;
  for (const int tensor : divisors_of(given.ranks, ranks_per_node)) {
    if (!tensor_groups_fit(tensor, given.ranks, ranks_per_node)) continue;
    for (const int stages : divisors_of(given.ranks / tensor, given.ranks)) {
      for (const int context : divisors_of(given.ranks / tensor / stages, most_context)) {
        Layout layout = given;
        ParallelConfig& parallel = layout.parallel;
        parallel.tensor = tensor;
        parallel.pipeline = stages;
        parallel.context = context;
        parallel.sequence &= tensor > 1;
        if (stages == 1) parallel.interleave = 1;
        add_with_expert_groups(layout, given.is_bitwise ? 0 : experiment.model.experts(), layouts);
      }
    }
  }
  return layouts;
}

}  // namespace lockstep
