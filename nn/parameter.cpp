#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include <xxhash.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/random.h>
#include <lockstep/nn/parameter.h>

namespace lockstep {
namespace {

void copy_matrix(const float* from, float* to, int64_t rows, int64_t columns, bool transpose) {
  if (!transpose) {
    std::copy_n(from, rows * columns, to);
    return;
  }
  constexpr int64_t kTile = 32;  // so that both sides stay in the cache
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = top; row < std::min(top + kTile, rows); ++row)
        to[column * rows + row] = from[row * columns + column];
    }
  }
}

// Four numbers with the mean 0 and the variance 1 from one draw: normal ones by Box and Muller's method.
std::array<float, 4> draw_four(uint64_t key, uint64_t group, bool is_uniform) {
  const Words4 bits = philox(key, {{static_cast<uint32_t>(group), static_cast<uint32_t>(group >> 32), 0, 0}});
  const auto uniform = [&](size_t i) { return (static_cast<float>(bits.word[i] >> 9) + 0.5F) * 0x1p-23F; };
  std::array<float, 4> values{};
  if (is_uniform) {
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = (2 * uniform(i) - 1) * std::numbers::sqrt3_v<float>;
    return values;
  }
  for (size_t i = 0; i < values.size(); i += 2) {
    const float radius = std::sqrt(-2 * std::log(uniform(i)));
    const float angle = 2 * std::numbers::pi_v<float> * uniform(i + 1);
    values[i] = radius * std::cos(angle);
    values[i + 1] = radius * std::sin(angle);
  }
  return values;
}

}  // namespace

std::vector<Piece> Piece::clip(Range elements) const {
  const int64_t width = tensor.is_transposed ? rectangle.rows.count : rectangle.columns.count;
  std::vector<Piece> parts;
  for (Range left = intersect({offset, rectangle.elements()}, elements); left.count > 0;) {
    const int64_t row = (left.first - offset) / width;
    const int64_t column = (left.first - offset) % width;
    Rectangle part{{row, left.count / width}, {0, width}};
    if (column > 0 || left.count < width) part = {{row, 1}, {column, std::min(width - column, left.count)}};
    if (tensor.is_transposed) std::swap(part.rows, part.columns);
    part.rows.first += rectangle.rows.first;
    part.columns.first += rectangle.columns.first;
    parts.push_back({tensor, part, left.first - elements.first});
    left = {left.first + part.elements(), left.count - part.elements()};
  }
  return parts;
}

std::vector<Piece> clip_all(std::span<const Piece> pieces, Range elements) {
  std::vector<Piece> parts;
  for (const Piece& piece : pieces) std::ranges::move(piece.clip(elements), std::back_inserter(parts));
  return parts;
}

void Piece::fill(const float* values, float* parameter) const {
  copy_matrix(values, parameter + offset, rectangle.rows.count, rectangle.columns.count,
              tensor.is_transposed);
}

void Piece::extract(const float* parameter, float* values) const {
  copy_matrix(parameter + offset, values, rectangle.columns.count, rectangle.rows.count,
              tensor.is_transposed);
}

void LogicalTensor::check_shape() const {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 1; }))
    fail(Category::config, "{} would have the shape {}", name, to_string(shape));
}

ParameterSpec ParameterSpec::replicated(const LogicalTensor& tensor) {
  tensor.check_shape();
  return {tensor.shape, {{tensor, {{0, tensor.rows()}, {0, tensor.columns()}}}}};
}

TensorSpec ParameterSpec::held_as(DType precision) const {
  return quantized ? quantized->spec() : TensorSpec{leader().is_statistic ? DType::f32 : precision, shape};
}

std::vector<LogicalTensor> logical_tensors(std::span<const ParameterSpec> parameters) {
  std::vector<LogicalTensor> tensors;
  for (const ParameterSpec& parameter : parameters) {
    for (const Piece& piece : parameter.pieces) {
      if (tensors.empty() || tensors.back().name != piece.tensor.name) tensors.push_back(piece.tensor);
    }
  }
  return tensors;
}

int64_t count_elements(std::span<const LogicalTensor> tensors) {
  int64_t count = 0;
  for (const LogicalTensor& tensor : tensors) count += element_count(tensor.shape);
  return count;
}

void initialise(const LogicalTensor& tensor, const Rectangle& rectangle, uint64_t seed, float* values) {
  if (tensor.init.deviation == 0 && !tensor.init.map) {
    std::fill_n(values, rectangle.elements(), tensor.init.mean);
    return;
  }
  const uint64_t key = XXH64(tensor.name.data(), tensor.name.size(), seed);
#pragma omp parallel for
  for (int64_t row = 0; row < rectangle.rows.count; ++row) {
    const int64_t first = (rectangle.rows.first + row) * tensor.columns() + rectangle.columns.first;
    std::array<float, 4> drawn{};
    for (int64_t column = 0; column < rectangle.columns.count; ++column) {
      const int64_t index = first + column;
      if (column == 0 || index % 4 == 0) drawn = draw_four(key, index / 4, tensor.init.is_uniform);
      const float value = tensor.init.mean + tensor.init.deviation * drawn[index % 4];
      values[row * rectangle.columns.count + column] =
          tensor.init.map ? static_cast<float>(tensor.init.map(value, index)) : value;
    }
  }
}

}  // namespace lockstep
