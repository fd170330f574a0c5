#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A line of metrics.jsonl.
struct MetricsLine {
  /// Nothing for text that is not one, as a crash can leave.
  static std::optional<MetricsLine> parse(std::string_view text);

  std::optional<double> find(std::string_view key) const;

  int64_t step = 0;
  std::vector<std::pair<std::string, double>> values;  ///< A null is NaN, and true is 1.
};

/// Shows `visit` each whole line in turn, with the file's size up to its end, until that returns false.
/// Returns how many it passed over as damaged.
int64_t read_metrics(const std::filesystem::path& file,
                     const std::function<bool(const MetricsLine&, int64_t end)>& visit);

}  // namespace lockstep
