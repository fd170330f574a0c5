#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include <lockstep/kernels/fast_routes.h>

namespace lockstep {

/// What a route check found: the contents of routes.json.
struct RouteRecord {
  /// Empty if the text is no record that this release understands.
  static std::optional<RouteRecord> parse(std::string_view text);

  std::string text() const;

  std::set<std::string> hardware;  ///< The ranks' GPUs, each with its versions.
  std::string calls;               ///< A hash of the calls that were checked. Empty until all have been.
  std::set<FastRoute> passed;
  std::map<FastRoute, std::string> replaced;  ///< With the reason.
  std::optional<int> broken_rank;             ///< One whose GPU did not survive the check.
};

/// For people: "cuDNN's attention".
std::string_view title_of(FastRoute route);

}  // namespace lockstep
