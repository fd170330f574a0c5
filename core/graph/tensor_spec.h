#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/core/base/dtype.h>

namespace lockstep {

/// Sizes from the outermost dimension to the innermost. Tensors are always dense and row-major.
using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);

/// "[4, 128]".
std::string to_string(const Shape& shape);

/// The type and shape of a tensor. Most ops see one as a matrix of `rows()` by `columns()`.
struct TensorSpec {
  DType dtype = DType::f32;
  Shape shape;

  int64_t elements() const { return element_count(shape); }
  size_t bytes() const { return static_cast<size_t>(elements()) * size_of(dtype); }
  int64_t columns() const { return shape.empty() ? 1 : shape.back(); }
  int64_t rows() const { return elements() / columns(); }

  /// No part of the API. The same leading dimensions with another last one.
  TensorSpec with_columns(int64_t count) const;

  bool operator==(const TensorSpec&) const = default;
};

/// "bf16[4, 128]".
std::string to_string(const TensorSpec& spec);

}  // namespace lockstep
