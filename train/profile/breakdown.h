#pragma once

#include <map>
#include <span>

#include <lockstep/compiler/plan/cost.h>
#include <lockstep/core/runtime/timeline.h>

namespace lockstep {

/// Where one rank's average step goes, as its compute stream sees it. Time in which that stream is idle goes
/// to what the host is doing.
struct Breakdown {
  /// `ops`, `exposed` and `idle` add up to `step`.
  enum class Part { step, ops, exposed, idle, products, collectives };
  using Key = std::pair<Part, std::string>;

  struct Row {
    double seconds = 0;
    Cost cost;
  };

  static Breakdown of(const Timeline& timeline, int64_t steps);

  /// For the way to the first rank.
  std::vector<char> pack() const;
  static Breakdown unpack(std::span<const char> bytes);

  std::map<Key, Row> rows;
};

/// The rows that every breakdown has.
constexpr std::string_view kStepRow = "step";
constexpr std::string_view kDataRow = "data wait";
constexpr std::string_view kHostsRow = "waiting for other ranks' hosts";
constexpr std::string_view kRestRow = "the rest";

/// The mean of the ranks' breakdowns, for people. Each line names the rank that spends the longest on it.
std::string profile_table(std::span<const Breakdown> ranks);

}  // namespace lockstep
