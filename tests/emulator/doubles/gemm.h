#pragma once

#include <cstddef>
#include <cstdint>

#include <library_types.h>

namespace lockstep::emulator {

/// Column-major: element (row, column) is at `row + column * leading_dimension`.
struct Layout {
  cudaDataType type;
  size_t rows;
  size_t columns;
  size_t leading_dimension;
  int32_t batch_count = 1;
  int64_t batch_stride = 0;  ///< In elements.

  /// In bytes, from the first matrix of the batch.
  size_t offset_of_matrix(int32_t index) const;

  /// From the first element to the end of the last matrix.
  size_t bytes() const;

  bool operator==(const Layout&) const = default;
};

/// D = alpha * op(A) * op(B) + beta * C + bias, accumulated in FP32, for each matrix of the batch.
struct Gemm {
  Layout a_layout, b_layout, c_layout, d_layout;
  bool transpose_a;
  bool transpose_b;
  bool tf32;  ///< A and B lose all but 10 bits of their fractions.
  float alpha;
  float beta;  ///< If it is zero, C is not read.
  const void* a;
  const void* b;
  const void* c;
  const void* bias;  ///< One value for each row of D, of D's type; or null.
  void* d;

  void run() const;
  void run_one(int32_t index) const;
};

}  // namespace lockstep::emulator
