#include <algorithm>
#include <set>
#include <sstream>

#include <lockstep/core/settings/text.h>
#include <lockstep/experiment/step_set.h>

namespace lockstep {

std::optional<StepSet> StepSet::parse(const std::string& text) {
  std::string bare = text;
  std::erase_if(bare, [](char letter) { return letter == '[' || letter == ']' || letter == ' '; });
  std::istringstream items(bare);
  StepSet steps;
  for (std::string item; std::getline(items, item, ',');) {
    const size_t dash = item.find('-');
    const int64_t first = parse_integer(item.substr(0, dash)).value_or(0);
    const int64_t last = parse_integer(item.substr(dash + 1)).value_or(0);
    if (first < 1 || last < first || last > INT32_MAX) return std::nullopt;
    steps.ranges.push_back({first, last - first + 1});
  }
  return steps;
}

bool StepSet::contains(int64_t step) const {
  return std::ranges::any_of(ranges, [&](Range range) { return step >= range.first && step < range.end(); });
}

std::optional<int64_t> StepSet::first_difference(const StepSet& other, Range steps) const {
  std::set<int64_t> borders{steps.first};
  for (const StepSet* set : {this, &other}) {
    for (const Range range : set->ranges) borders.insert({range.first, range.end()});
  }
  for (const int64_t step : borders) {
    if (step >= steps.first && step < steps.end() && contains(step) != other.contains(step)) return step;
  }
  return std::nullopt;
}

}  // namespace lockstep
