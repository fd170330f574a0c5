#include <cmath>
#include <fstream>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/activity.h>
#include <lockstep/train/run/history.h>

namespace lockstep {

std::optional<MetricsLine> MetricsLine::parse(std::string_view text) {
  const auto json = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.contains("step") || !json["step"].is_number_integer()) return std::nullopt;
  MetricsLine line{json["step"].get<int64_t>()};
  for (const auto& item : json.items()) {
    const nlohmann::json& value = item.value();
    if (value.is_null()) line.values.emplace_back(item.key(), NAN);
    if (value.is_boolean()) line.values.emplace_back(item.key(), value.get<bool>());
    if (value.is_number() && item.key() != "step") line.values.emplace_back(item.key(), value.get<double>());
  }
  return line;
}

std::optional<double> MetricsLine::find(std::string_view key) const {
  for (const auto& [name, value] : values) {
    if (name == key) return value;
  }
  return std::nullopt;
}

int64_t read_metrics(const std::filesystem::path& file,
                     const std::function<bool(const MetricsLine&, int64_t)>& visit) {
  std::ifstream lines(file);
  int64_t end = 0;
  int64_t damaged = 0;
  for (std::string text; std::getline(lines, text) && !lines.eof();) {
    activity::beat();
    end += std::ssize(text) + 1;
    const std::optional<MetricsLine> line = MetricsLine::parse(text);
    if (line && !visit(*line, end)) break;
    damaged += line ? 0 : 1;
  }
  return damaged;
}

}  // namespace lockstep
