#pragma once

#include <string>
#include <vector>

namespace lockstep {

struct ChartPoint {
  double step = 0;
  double value = 0;  ///< One that is not finite is marked along the top.
};

struct Curve {
  int colour = 0;  ///< The page's style sheet has a class `c0`, `c1`, ... for each.
  std::vector<ChartPoint> points;
  std::vector<double> restarts;  ///< Steps.
};

/// An `svg` element, with no text but numbers. Where steps outnumber pixels, a curve is their mean inside a
/// band from their least to their greatest, so that no spike is lost.
std::string draw_chart(const std::vector<Curve>& curves, bool starts_at_zero);

}  // namespace lockstep
