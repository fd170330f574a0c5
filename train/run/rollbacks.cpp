#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/train/run/rollbacks.h>

namespace lockstep {

Rollbacks Rollbacks::parse(const std::string& text) {
  Rollbacks all;
  if (text.empty()) return all;
  try {
    for (const nlohmann::json& one : nlohmann::json::parse(text)) {
      const int32_t first = one.at("first");
      all.dropped.ranges.push_back({first, int64_t{one.at("spike").get<int32_t>()} - first + 1});
    }
  } catch (const nlohmann::json::exception& problem) {
    fail(Category::io, "the run's rollbacks.json is damaged: {}", problem.what());
  }
  return all;
}

std::string Rollbacks::to_json() const {
  nlohmann::json all = nlohmann::json::array();
  for (const Range steps : dropped.ranges)
    all.push_back({{"first", steps.first}, {"spike", steps.end() - 1}});
  return all.dump(2) + "\n";
}

Range Rollbacks::add(int64_t spike, int64_t earliest) {
  constexpr int64_t kSoonAfter = 5;
  constexpr int64_t kGrowth = 16;
  int64_t count = 1;
  if (!dropped.ranges.empty() && std::abs(spike - dropped.ranges.back().end()) < kSoonAfter)
    count = kGrowth * dropped.ranges.back().count;
  const int64_t first = std::max(spike - count + 1, earliest);
  return dropped.ranges.emplace_back(Range{first, spike - first + 1});
}

}  // namespace lockstep
