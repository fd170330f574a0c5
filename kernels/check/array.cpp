#include <algorithm>
#include <cmath>
#include <cstring>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/check/array.h>

namespace lockstep::cases {
namespace {

double half_unit_in_last_place(double value, DType dtype) {
  const DTypeInfo info = info_of(dtype);
  return std::ldexp(info.unit_roundoff, std::max(std::ilogb(value), info.lowest_exponent));
}

double root_mean_square(const Values& values) {
  double sum = 0;
  for (const double value : values) sum += std::isfinite(value) ? value * value : 0;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

}  // namespace

Bytes encode(const Values& values, DType dtype) {
  Bytes bytes(values.size() * size_of(dtype));
  if (dtype != DType::i32) {
    const std::vector<float> floats(values.begin(), values.end());
    convert(floats.data(), DType::f32, bytes.data(), dtype, floats.size());
  } else {
    const std::vector<int32_t> integers(values.begin(), values.end());
    std::memcpy(bytes.data(), integers.data(), bytes.size());
  }
  return bytes;
}

Values decode(const Bytes& bytes, DType dtype) {
  const size_t count = bytes.size() / size_of(dtype);
  if (dtype != DType::i32) {
    std::vector<float> floats(count);
    convert(bytes.data(), dtype, floats.data(), DType::f32, count);
    return {floats.begin(), floats.end()};
  }
  std::vector<int32_t> integers(count);
  std::memcpy(integers.data(), bytes.data(), bytes.size());
  return {integers.begin(), integers.end()};
}

Values rounded(const Values& values, DType dtype) {
  return decode(encode(values, dtype), dtype);
}

Tolerance Tolerance::with_roundings(double count, DType dtype) const {
  return {std::max(relative, kArithmetic) + count * info_of(dtype).unit_roundoff,
          scale == 0 ? std::nullopt : scale};
}

Values Tolerance::allowance(const Values& wanted, DType dtype) const {
  Values allowed(wanted.size());
  if (relative == 0) return allowed;
  const double terms = scale.value_or(std::max(1.0, root_mean_square(wanted)));
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!std::isfinite(wanted[i])) continue;
    allowed[i] = half_unit_in_last_place(wanted[i], dtype) + relative * (std::abs(wanted[i]) + terms);
  }
  return allowed;
}

void check_close(std::string_view what, const Array& got, const Values& wanted, const Tolerance& tolerance,
                 double factor) {
  expect(got.values.size() == wanted.size(), "the reference gives as many elements as the op");
  const Values nearest = rounded(wanted, got.spec.dtype);
  const Values allowed = tolerance.allowance(wanted, got.spec.dtype);
  std::vector<size_t> wrong;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double value = got.values[i];
    const bool close = std::isfinite(nearest[i]) && std::abs(value - wanted[i]) <= factor * allowed[i];
    if (!close && value != nearest[i] && !(std::isnan(value) && std::isnan(wanted[i]))) wrong.push_back(i);
  }
  if (wrong.empty()) return;
  const size_t first = wrong.front();
  fail(Category::numerical,
       "{}, {}, at {}: got {:.9g}, wanted {:.9g} within {:.2g}; {} wrong, the last at {}", what,
       to_string(got.spec), position_in(got.spec.shape, first), got.values[first], wanted[first],
       factor * allowed[first], wrong.size(), position_in(got.spec.shape, wrong.back()));
}

std::string position_in(const Shape& shape, size_t index) {
  Shape position(shape.size());
  auto rest = static_cast<int64_t>(index);
  for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) position[axis] = rest % shape[axis];
  return to_string(position);
}

}  // namespace lockstep::cases
