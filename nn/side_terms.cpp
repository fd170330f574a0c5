#include <numeric>

#include <lockstep/nn/side_terms.h>

namespace lockstep {

void SideTerms::add_named(std::span<const float> words, std::map<std::string, double>& sums) const {
  for (size_t i = 0; i < names.size(); ++i) {
    if (!names[i].empty()) sums[names[i]] += words[i];
  }
}

std::map<std::string, double> SideTerms::describe_loads(std::span<const float> words) const {
  if (loads.empty()) return {};
  double largest = 0;
  double idle = 0;
  double experts = 0;
  for (const ExpertLoad& load : loads) {
    const std::span counts = words.subspan(load.words.first, load.words.count);
    const double mean =
        std::accumulate(counts.begin(), counts.end(), 0.0) / static_cast<double>(counts.size());
    if (mean > 0) largest = std::max(largest, std::ranges::max(counts) / mean);
    idle += static_cast<double>(std::ranges::count(counts, 0));
    experts += static_cast<double>(counts.size());
  }
  return {{"max_expert_load", largest}, {"idle_experts", idle / experts}};
}

}  // namespace lockstep
