#include <functional>
#include <numeric>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/graph/tensor_spec.h>

namespace lockstep {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

TensorSpec TensorSpec::with_columns(int64_t count) const {
  TensorSpec result = *this;
  result.shape.at(shape.size() - 1) = count;
  return result;
}

std::string to_string(const TensorSpec& spec) {
  return std::string(name_of(spec.dtype)) + to_string(spec.shape);
}

}  // namespace lockstep
