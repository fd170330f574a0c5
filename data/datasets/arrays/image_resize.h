#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

enum class Resample { bilinear, bicubic };

constexpr const char* name_of(Resample filter) {
  return filter == Resample::bilinear ? "bilinear" : "bicubic";
}

/// Resizes images along one axis, with the values that Pillow gives: shrinking averages over all the pixels
/// that it covers, and bytes are rounded to bytes again.
class AxisResize {
 public:
  /// `step` is the number of elements from one index of the axis to the next, before and after.
  AxisResize(int64_t from, int64_t to, int64_t step, Resample filter, bool are_bytes);

  void apply(std::span<const double> image, std::vector<double>& resized) const;

 private:
  /// What one new index is made of.
  struct Blend {
    int64_t first = 0;
    std::vector<double> weights;
  };

  std::vector<Blend> blends_;
  int64_t from_;
  int64_t step_;
  bool are_bytes_;
};

}  // namespace lockstep
