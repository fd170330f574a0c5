#include <nlohmann/json.hpp>

#include <lockstep/train/run/route_record.h>

namespace lockstep {
namespace {

constexpr int kRouteRecordVersion = 1;

struct RouteName {
  FastRoute route;
  const char* key;
  const char* title;
};

constexpr std::array<RouteName, 4> kRouteNames{{
    {FastRoute::cudnn_attention, "cudnn_attention", "cuDNN's attention"},
    {FastRoute::flash_attention, "flash_attention", "Lockstep's flash attention"},
    {FastRoute::bias_epilogue, "bias_epilogue", "cuBLASLt's bias epilogue"},
    {FastRoute::cudnn_convolution, "cudnn_convolution", "cuDNN's convolution"},
}};

}  // namespace

std::optional<RouteRecord> RouteRecord::parse(std::string_view text) {
  try {
    const auto json = nlohmann::ordered_json::parse(text);
    if (json.at("version") != kRouteRecordVersion) return std::nullopt;
    RouteRecord record{json.at("hardware").get<std::set<std::string>>(), json.at("calls").get<std::string>()};
    const auto passed = json.at("passed").get<std::set<std::string>>();
    const auto replaced = json.at("replaced").get<std::map<std::string, std::string>>();
    for (const auto& [route, key, title] : kRouteNames) {
      if (passed.contains(key)) record.passed.insert(route);
      if (replaced.contains(key)) record.replaced[route] = replaced.at(key);
    }
    if (json.contains("broken_rank")) record.broken_rank = json["broken_rank"].get<int>();
    return record;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::string RouteRecord::text() const {
  using Document = nlohmann::ordered_json;
  Document json{{"version", kRouteRecordVersion},
                {"hardware", hardware},
                {"calls", calls},
                {"passed", Document::array()},
                {"replaced", Document::object()}};
  for (const auto& [route, key, title] : kRouteNames) {
    if (passed.contains(route)) json["passed"].push_back(key);
    if (replaced.contains(route)) json["replaced"][key] = replaced.at(route);
  }
  if (broken_rank) json["broken_rank"] = *broken_rank;
  return json.dump(2, ' ', false, Document::error_handler_t::replace) + "\n";
}

std::string_view title_of(FastRoute route) {
  return std::ranges::find(kRouteNames, route, &RouteName::route)->title;
}

}  // namespace lockstep
