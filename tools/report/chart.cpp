#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include <fmt/format.h>

#include <lockstep/tools/report/chart.h>

namespace lockstep {
namespace {

constexpr double kPlotLeft = 56;
constexpr double kPlotRight = 540;
constexpr double kPlotTop = 12;
constexpr double kPlotBottom = 252;
constexpr double kPixelsInColumn = 2;
constexpr size_t kMostDots = 40;

/// An axis, from values to pixels.
struct Scale {
  double operator()(double value) const {
    const double share =
        is_logarithmic ? std::log(value / low) / std::log(high / low) : (value - low) / (high - low);
    return std::lerp(first_pixel, last_pixel, share);
  }

  std::vector<double> ticks() const {
    std::vector<double> all;
    if (is_logarithmic) {
      const int first = static_cast<int>(std::ceil(std::log10(low)));
      const int last = static_cast<int>(std::floor(std::log10(high)));
      for (int power = first; power <= last; power += (last - first) / 6 + 1)
        all.push_back(std::pow(10, power));
      return all;
    }
    const double rough = (high - low) / 6;
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    const double interval = std::max(least_interval, decade * (rough <= decade       ? 1
                                                               : rough <= 2 * decade ? 2
                                                               : rough <= 5 * decade ? 5
                                                                                     : 10));
    for (auto i = static_cast<int64_t>(std::ceil(low / interval)); static_cast<double>(i) * interval <= high;
         ++i)
      all.push_back(static_cast<double>(i) * interval);
    return all;
  }

  double low, high, first_pixel, last_pixel;
  bool is_logarithmic = false;
  double least_interval = 0;
};

// Metrics are floats, and with this limit no arithmetic on them overflows.
bool can_be_drawn(double value) {
  return std::abs(value) < 1e100;
}

Scale value_scale(const std::vector<Curve>& curves, bool starts_at_zero) {
  double low = starts_at_zero ? 0 : HUGE_VAL;
  double high = -low;
  for (const Curve& curve : curves) {
    for (const ChartPoint& point : curve.points) {
      if (!can_be_drawn(point.value)) continue;
      low = std::min(low, point.value);
      high = std::max(high, point.value);
    }
  }
  if (low > high) low = high = 0;
  if (low > 1e-100 && high / low >= 100)
    return {low / 1.2, high * 1.2, kPlotBottom, kPlotTop, /*is_logarithmic=*/true};
  const double size = std::max(std::abs(low), std::abs(high));
  const double margin = size < 1e-100 ? 1 : std::max((high - low) * 0.05, size * 1e-3);
  return {low == 0 ? 0 : low - margin, high + margin, kPlotBottom, kPlotTop};
}

std::string tick_label(double value) {
  for (const auto& [unit, suffix] : {std::pair{1e9, "G"}, {1e6, "M"}, {1e3, "k"}}) {
    const double count = std::abs(value) / unit;
    if (count >= (unit == 1e3 ? 10 : 1) && count < 1e3) return fmt::format("{:.5g}{}", value / unit, suffix);
  }
  return fmt::format("{:.5g}", value);
}

std::string draw_axes(const Scale& x, const Scale& y) {
  std::string svg;
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="{3}" y="{2:.1f}" dy="4" text-anchor="end">{4}</text>)",
        kPlotLeft, kPlotRight, y(tick), kPlotLeft - 6, tick_label(tick));
  }
  for (const double tick : x.ticks()) {
    svg += fmt::format(
        R"(<path class="axis" d="M{0:.1f} {1}v4"/><text x="{0:.1f}" y="{1}" dy="18" text-anchor="middle">{2}</text>)",
        x(tick), kPlotBottom, tick_label(tick));
  }
  return svg + fmt::format(R"(<path class="axis" d="M{} {}H{}"/>)", kPlotLeft, kPlotBottom, kPlotRight);
}

/// The points that fall in a column of pixels.
struct PixelColumn {
  double steps = 0, sum = 0, count = 0;
  double least = HUGE_VAL, greatest = -HUGE_VAL;
};

std::string draw_curve(const Curve& curve, const Scale& x, const Scale& y) {
  std::map<long, PixelColumn> columns;
  std::set<long> broken;
  std::string marks;
  for (const auto& [step, value] : curve.points) {
    const long index = std::lround(x(step) / kPixelsInColumn);
    if (!can_be_drawn(value)) {
      if (broken.insert(index).second)
        marks += fmt::format(
            R"(<path class="broken" d="M{:.1f} {}l6 6m0 -6l-6 6"><title>Step {:.0f} is not finite</title></path>)",
            x(step) - 3, kPlotTop - 8, step);
      continue;
    }
    PixelColumn& column = columns[index];
    column = {column.steps + step, column.sum + value, column.count + 1, std::min(column.least, value),
              std::max(column.greatest, value)};
    if (curve.points.size() <= kMostDots)
      marks += fmt::format(
          R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>Step {:.0f}: {:.5g}</title></circle>)", x(step),
          y(value), step, value);
  }
  for (const double step : curve.restarts)
    marks += fmt::format(
        R"(<path class="restart" d="M{:.1f} {}V{}"><title>Restarted at step {:.0f}</title></path>)", x(step),
        kPlotTop, kPlotBottom, step);

  std::string line;
  std::string upper;
  std::string lower;
  for (const auto& [index, column] : columns) {
    const auto at = [&, pixel = x(column.steps / column.count)](double value) {
      return fmt::format("{:.1f},{:.1f} ", pixel, y(value));
    };
    line += at(column.sum / column.count);
    upper += at(column.greatest);
    lower.insert(0, at(column.least));
  }
  return fmt::format(R"(<g class="c{}"><polygon points="{}{}"/><polyline points="{}"/>{}</g>)", curve.colour,
                     upper, lower, line, marks);
}

}  // namespace

std::string draw_chart(const std::vector<Curve>& curves, bool starts_at_zero) {
  Scale x{.low = 0, .high = 1, .first_pixel = kPlotLeft, .last_pixel = kPlotRight, .least_interval = 1};
  for (const Curve& curve : curves) {
    for (const ChartPoint& point : curve.points) x.high = std::max(x.high, point.step);
    for (const double step : curve.restarts) x.high = std::max(x.high, step);
  }
  const Scale y = value_scale(curves, starts_at_zero);
  std::string svg =
      fmt::format(R"(<svg viewBox="0 0 {} {}">{})", kPlotRight + 20, kPlotBottom + 26, draw_axes(x, y));
  for (const Curve& curve : curves) svg += draw_curve(curve, x, y);
  return svg + "</svg>";
}

}  // namespace lockstep
