// Small FP32 matrices that stay in the cache, and their product. Included once for each target: see simd.h.

#include <cstring>

#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// The block of a product that is kept in registers. Tiles are padded to whole blocks.
constexpr int64_t kBlockRows = 4;
constexpr int64_t kBlockColumns = 2 * kLanes;

/// A matrix that does not own its elements.
struct Tile {
  float* row(int64_t index) const { return data + index * row_step; }

  Tile slice(int64_t first_row, int64_t count) const {
    return {row(first_row), count, columns, row_step, column_step};
  }

  /// The same memory with rows and columns exchanged.
  Tile transposed() const { return {data, columns, rows, column_step, row_step}; }

  float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step = 1;
};

/// Writes `from` · `factor` to `to` with its elements moved, so that rows become columns.
inline void transpose(const Tile from, float factor, const Tile to) {
  for (int64_t row = 0; row < from.rows; row += 4) {
    for (int64_t column = 0; column < from.columns; column += kLanes) {
      const auto scaled = [&](int64_t i)
                              HWY_ATTR { return load(from.row(row + i) + column) * splat(factor); };
      float columns[kLanes][4];
      hn::StoreInterleaved4(scaled(0), scaled(1), scaled(2), scaled(3), kFloats, &columns[0][0]);
      for (int64_t i = 0; i < kLanes; ++i)
        std::memcpy(to.row(column + i) + row, columns[i], sizeof(columns[i]));
    }
  }
}

enum class Product { assign, add };

template <Product kProduct, int64_t kRows>
HWY_INLINE void multiply_rows(const Tile a, const Tile b, const Tile c, int64_t row) {
  for (int64_t column = 0; column < c.columns; column += kBlockColumns) {
    Vec left[kRows];
    Vec right[kRows];
    for (int64_t i = 0; i < kRows; ++i) {
      left[i] = kProduct == Product::add ? load(c.row(row + i) + column) : splat(0);
      right[i] = kProduct == Product::add ? load(c.row(row + i) + column + kLanes) : splat(0);
    }
    HWY_UNROLL(2)
    for (int64_t k = 0; k < a.columns; ++k) {
      const Vec b_left = load(b.row(k) + column);
      const Vec b_right = load(b.row(k) + column + kLanes);
      for (int64_t i = 0; i < kRows; ++i) {
        const Vec factor = splat(a.row(row + i)[k * a.column_step]);
        left[i] = hn::MulAdd(factor, b_left, left[i]);
        right[i] = hn::MulAdd(factor, b_right, right[i]);
      }
    }
    for (int64_t i = 0; i < kRows; ++i) {
      store(c.row(row + i) + column, left[i]);
      store(c.row(row + i) + column + kLanes, right[i]);
    }
  }
}

/// c = a·b or c += a·b. Only `a` can be transposed.
template <Product kProduct>
HWY_NOINLINE void multiply(const Tile a, const Tile b, const Tile c) {
  int64_t row = 0;
  if constexpr (HWY_TARGET == HWY_AVX3) {  // which has the registers for two blocks
    for (; row + 2 * kBlockRows <= c.rows; row += 2 * kBlockRows)
      multiply_rows<kProduct, 2 * kBlockRows>(a, b, c, row);
  }
  for (; row < c.rows; row += kBlockRows) multiply_rows<kProduct, kBlockRows>(a, b, c, row);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
