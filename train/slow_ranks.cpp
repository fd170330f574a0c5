#include <algorithm>

#include <lockstep/train/slow_ranks.h>

namespace lockstep {

std::vector<SlowRanks::Finding> SlowRanks::observe(std::span<const double> seconds) {
  constexpr double kSlowerBy = 1.4;
  constexpr double kLeastExcess = 0.5e-3;  // below this, timings are mostly noise
  constexpr int kStrikes = 25;

  std::vector<double> sorted(seconds.begin(), seconds.end());
  const auto median = sorted.begin() + (std::ssize(sorted) - 1) / 2;
  std::ranges::nth_element(sorted, median);

  std::vector<Finding> findings;
  strikes_.resize(seconds.size());
  for (int rank = 0; rank < std::ssize(seconds); ++rank) {
    int& strikes = strikes_[rank];
    if (strikes == kStrikes) continue;
    const bool is_slow = seconds[rank] > std::max(*median * kSlowerBy, *median + kLeastExcess);
    strikes = is_slow ? strikes + 1 : std::max(0, strikes - 2);
    if (strikes == kStrikes) findings.push_back({rank, seconds[rank], *median});
  }
  return findings;
}

}  // namespace lockstep
