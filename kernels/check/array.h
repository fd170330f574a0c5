#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>

// Tensors on the host in float64, and how close two of them must be.
namespace lockstep::cases {

using Bytes = std::vector<std::byte>;
using Values = std::vector<double>;

struct Array {
  TensorSpec spec;
  Values values;
};
using Arrays = std::vector<Array>;

Bytes encode(const Values& values, DType dtype);
Values decode(const Bytes& bytes, DType dtype);
Values rounded(const Values& values, DType dtype);

/// A result may be off by its own rounding, half a unit in the last place, plus
/// `relative · (|wanted| + scale)`.
struct Tolerance {
  /// Covers a sum of several thousand FP32 terms in any order. TF32 or a second rounding exceeds it.
  static constexpr double kArithmetic = 1e-5;

  double relative = kArithmetic;  ///< 0 demands the nearest value, with ties to even.
  /// The size of terms that may have cancelled. By default the output's root mean square, or 1 if larger.
  std::optional<double> scale;

  /// For a result that sums terms, of which each was rounded `count` more times to `dtype`.
  Tolerance with_roundings(double count, DType dtype) const;

  /// The error allowed in each element.
  Values allowance(const Values& wanted, DType dtype) const;
};

constexpr Tolerance kExact{.relative = 0, .scale = 0};
constexpr Tolerance kNoCancellation{.scale = 0};  ///< A zero must then be exactly zero.

/// Throws an error that names `what`, the first wrong index and both values. `factor` is 2 if `wanted` is a
/// kernel's result too, and so has an error of its own.
void check_close(std::string_view what, const Array& got, const Values& wanted, const Tolerance& tolerance,
                 double factor = 1);

/// "[1, 0, 17]".
std::string position_in(const Shape& shape, size_t index);

}  // namespace lockstep::cases
