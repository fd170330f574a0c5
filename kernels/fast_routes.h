#pragma once

#include <cstdint>
#include <initializer_list>

namespace lockstep {

/// A faster way to run an op, which a plain kernel can replace within the same workspace.
enum class FastRoute { cudnn_attention, flash_attention, bias_epilogue, cudnn_convolution };

class RouteSet {
 public:
  constexpr RouteSet(std::initializer_list<FastRoute> routes = {}) {
    for (const FastRoute route : routes) add(route);
  }

  static constexpr RouteSet all() {
    using enum FastRoute;
    return {cudnn_attention, flash_attention, bias_epilogue, cudnn_convolution};
  }

  constexpr bool has(FastRoute route) const { return (bits_ & bit(route)) != 0; }
  constexpr void add(FastRoute route) { bits_ |= bit(route); }
  constexpr void remove(FastRoute route) { bits_ &= ~bit(route); }
  bool operator==(const RouteSet&) const = default;

 private:
  static constexpr uint32_t bit(FastRoute route) { return 1U << static_cast<int>(route); }

  uint32_t bits_ = 0;
};

/// Which fast routes a device's kernels may take. A kernel chooses when it is compiled, and keeps its choice.
struct RouteSwitch {
  bool allows(FastRoute route) const { return allowed.has(route); }

  /// The last question before a kernel chooses the route, so that the route check learns what there is to
  /// check: `if (fits(problem) && routes.take(route))`.
  bool take(FastRoute route) {
    if (allows(route)) taken.add(route);
    return allows(route);
  }

  RouteSet allowed = RouteSet::all();
  RouteSet taken;
};

}  // namespace lockstep
