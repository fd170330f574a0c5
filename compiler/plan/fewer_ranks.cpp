#include <algorithm>
#include <numeric>

#include <lockstep/compiler/plan/fewer_ranks.h>
#include <lockstep/compiler/plan/search.h>

namespace lockstep {
namespace {

std::optional<Layout> with_more_zero(Layout layout, Sketcher& sketcher) {
  while (++layout.parallel.zero <= 3) {
    if (sketcher.try_layout(layout)) return layout;
  }
  return std::nullopt;
}

// An awkward number of hosts may have only poor layouts, so a few smaller numbers get a search too.
std::optional<Layout> fastest_up_to(Layout layout, int least_ranks, const Experiment& experiment,
                                    const Cluster& cluster) {
  constexpr int kMostResults = 4;  // the allocation idles during a search
  std::optional<JobPlan> best;
  for (int results = 0; layout.ranks >= least_ranks && results < kMostResults; --layout.ranks) {
    const bool splits_a_host =
        layout.ranks > cluster.ranks_per_node && layout.ranks % cluster.ranks_per_node != 0;
    if (splits_a_host && (best || layout.ranks > least_ranks)) continue;
    const std::vector<JobPlan> ranking = fastest_layouts(experiment, layout, cluster);
    if (ranking.empty()) continue;
    ++results;
    if (!best || ranking[0].estimate.step_seconds < best->estimate.step_seconds) best = ranking[0];
  }
  return best ? std::optional(best->layout) : std::nullopt;
}

}  // namespace

std::optional<Layout> with_fewer_replicas(Layout given, std::span<const int> room, int least_ranks) {
  const ParallelConfig& parallel = given.parallel;
  int usable = 0;
  for (const int ranks : room) usable += ranks / parallel.tensor * parallel.tensor;
  const int unit = parallel.tensor * parallel.pipeline * parallel.context * parallel.expert;
  given.ranks = std::min(usable, given.ranks) / unit * unit;
  return given.ranks >= least_ranks ? std::optional(given) : std::nullopt;
}

std::optional<Layout> layout_for_fewer_ranks(const Experiment& experiment, const Layout& given,
                                             const Hardware& hardware, std::span<const int> room,
                                             int least_ranks) {
  if (const std::optional<Layout> kept = with_fewer_replicas(given, room, least_ranks)) {
    const Cluster cluster{hardware, std::min(std::ranges::max(room), kept->ranks)};
    Sketcher sketcher(experiment, cluster);
    if (sketcher.try_layout(*kept)) return kept;
    if (given.is_bitwise) return with_more_zero(*kept, sketcher);
  }
  if (given.is_bitwise || room.empty()) return std::nullopt;

  // A tensor group that divides every host's ranks stays inside a host.
  const Cluster cluster{hardware, std::reduce(room.begin(), room.end(), 0, std::gcd<int, int>)};
  Layout most = given;
  most.ranks = std::min(std::reduce(room.begin(), room.end()), given.ranks);
  return fastest_up_to(most, least_ranks, experiment, cluster);
}

}  // namespace lockstep
