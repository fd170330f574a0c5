#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/data/datasets/arrays/image_resize.h>

namespace lockstep {
namespace {

// Pillow holds the weights for bytes in fixed point, which decides how ties round.
constexpr double kByteWeightUnit = 1 << 22;

// A triangle, or the Catmull-Rom spline.
double filter_weight(Resample filter, double distance) {
  if (filter == Resample::bilinear) return std::max(1 - distance, 0.0);
  if (distance < 1) return 1 + distance * distance * (1.5 * distance - 2.5);
  return distance < 2 ? -0.5 * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

}  // namespace

AxisResize::AxisResize(int64_t from, int64_t to, int64_t step, Resample filter, bool are_bytes)
    : from_(from), step_(step), are_bytes_(are_bytes) {
  const double ratio = static_cast<double>(from) / static_cast<double>(to);
  const double stretch = std::max(ratio, 1.0);
  const double reach = stretch * (filter == Resample::bilinear ? 1 : 2);
  for (int64_t index = 0; index < to; ++index) {
    const double centre = (static_cast<double>(index) + 0.5) * ratio;
    auto& [first, weights] = blends_.emplace_back(Blend{std::max(std::lround(centre - reach), 0L)});
    for (int64_t pixel = first; pixel < std::min(std::lround(centre + reach), from); ++pixel)
      weights.push_back(filter_weight(filter, std::abs(static_cast<double>(pixel) + 0.5 - centre) / stretch));
    const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (double& weight : weights)
      weight = are_bytes ? std::round(weight / sum * kByteWeightUnit) / kByteWeightUnit : weight / sum;
  }
}

void AxisResize::apply(std::span<const double> image, std::vector<double>& resized) const {
  resized.assign(image.size() / from_ * blends_.size(), 0);
  const int64_t step = step_;
  double* output = resized.data();
  for (; !image.empty(); image = image.subspan(from_ * step)) {
    for (const auto& [first, weights] : blends_) {
      const double* input = &image[first * step];
      for (const double weight : weights) {
        for (int64_t element = 0; element < step; ++element) output[element] += weight * input[element];
        input += step;
      }
      output += step;
    }
  }
  if (!are_bytes_) return;
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): a negative value becomes 0, and lround is much slower
  for (double& value : resized) value = std::clamp(static_cast<int32_t>(value + 0.5), 0, 255);
}

}  // namespace lockstep
