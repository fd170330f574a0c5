#include <algorithm>
#include <string>
#include <vector>

#include <lockstep/core/settings/spelling.h>
#include <lockstep/core/settings/text.h>

namespace lockstep {
namespace {

std::string normalised(std::string_view name) {
  std::string result = lower_case(name);
  std::ranges::replace(result, '-', '_');
  return result;
}

/// Edit distance, with a swap of neighbours counted as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) cost[i][0] = i;
  for (size_t j = 0; j <= b.size(); ++j) cost[0][j] = j;
  for (size_t i = 1; i <= a.size(); ++i) {
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      cost[i][j] = std::min({replace, cost[i - 1][j] + 1, cost[i][j - 1] + 1});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

std::string initials(std::string_view name) {
  std::string result;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == '_') result += name[i];
  }
  return result;
}

bool abbreviates(const std::string& shorter, const std::string& longer) {
  if (shorter.size() < 2) return false;
  const bool is_word = ("_" + longer + "_").find("_" + shorter + "_") != std::string::npos;
  return is_word || shorter == initials(longer) || (shorter.size() >= 3 && longer.starts_with(shorter));
}

}  // namespace

std::optional<int> slips(std::string_view given, std::string_view known) {
  const size_t allowed = std::clamp<size_t>(known.size() / 3, 1, 3);
  if (given.size() > known.size() + allowed) return std::nullopt;
  const size_t distance = edit_distance(normalised(given), normalised(known));
  if (distance > allowed) return std::nullopt;
  return static_cast<int>(distance);
}

bool related(std::string_view given, std::string_view known) {
  const std::string a = normalised(given);
  const std::string b = normalised(known);
  return abbreviates(a, b) || abbreviates(b, a);
}

}  // namespace lockstep
