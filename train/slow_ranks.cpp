#include <algorithm>

#include <lockstep/train/slow_ranks.h>

namespace lockstep {

std::vector<SlowRanks::Finding> SlowRanks::observe(std::span<const double> seconds, Seconds step) {
  constexpr double kSlowerBy = 1.4;
  constexpr double kLeastExcess = 0.5e-3;  // below this, timings are mostly noise
  // It takes both a second and 25 steps: a busy host can hold a rank back through many short steps.
  constexpr Seconds kProof{1};
  const Seconds weight = std::min(step, kProof / 25);

  std::vector<Finding> findings;
  evidence_.resize(seconds.size());
  const int peers = static_cast<int>(seconds.size()) / stages_;
  for (int first = 0; first < std::ssize(seconds); first += peers) {
    std::vector<double> sorted(seconds.begin() + first, seconds.begin() + first + peers);
    const auto median = sorted.begin() + (peers - 1) / 2;
    std::ranges::nth_element(sorted, median);
    for (int rank = first; rank < first + peers; ++rank) {
      Seconds& evidence = evidence_[rank];
      if (evidence >= kProof) continue;
      const bool is_slow = seconds[rank] > std::max(*median * kSlowerBy, *median + kLeastExcess);
      evidence = is_slow ? evidence + weight : std::max(Seconds(0), evidence - 2 * weight);
      if (evidence >= kProof) findings.push_back({rank, seconds[rank], *median});
    }
  }
  return findings;
}

}  // namespace lockstep
