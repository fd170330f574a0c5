#include <numeric>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/tile_product.cpp"
#include <lockstep/kernels/cpu/matmul/tile.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

template <Terms kTerms, int64_t kRows>
HWY_NOINLINE void multiply_rows(Product product, const Tile a, const Tile b, const Tile c, float factor) {
  for (int64_t column = 0; column < c.columns; column += kBlockColumns) {
    Vec left[kRows];
    Vec right[kRows];
    for (int64_t i = 0; i < kRows; ++i) {
      left[i] = right[i] = splat(0);
      __builtin_prefetch(c.row(i) + column + kBlockColumns - 1);
    }
    const float* panel = b.at(0, column);
#pragma GCC unroll 2
    for (int64_t k = 0; k < b.rows; ++k) {
      const Vec b_left = load(panel + k * b.row_step);
      const Vec b_right = load(panel + k * b.row_step + kLanes);
      for (int64_t i = 0; i < kRows; ++i) {
        const Vec word = splat(a.row(i)[k]);
        left[i] = add_product<kTerms>(word, b_left, left[i]);
        right[i] = add_product<kTerms>(word, b_right, right[i]);
      }
    }
#pragma GCC unroll 8
    for (int64_t i = 0; i < kRows; ++i) {
      float* to = c.row(i) + column;
      store(to, product == Product::add ? load(to) + left[i] : left[i] * splat(factor));
      store(to + kLanes, product == Product::add ? load(to + kLanes) + right[i] : right[i] * splat(factor));
    }
  }
}

template <Terms kTerms>
void multiply_in_vectors(Product product, const Tile& a, const Tile& b, const Tile& c, float factor) {
  // As many rows as there are registers for, while that leaves whole blocks.
  constexpr int64_t kRows = HWY_TARGET == HWY_AVX3 ? 8 : 6;
  const int64_t tall = c.rows - c.rows % std::lcm(kRows, kBlockRows);
  int64_t row = 0;
  for (; row < tall; row += kRows)
    multiply_rows<kTerms, kRows>(product, a.slice(row, kRows), b, c.slice(row, kRows), factor);
  for (; row < c.rows; row += kBlockRows)
    multiply_rows<kTerms, kBlockRows>(product, a.slice(row, kBlockRows), b, c.slice(row, kBlockRows), factor);
}

#if HWY_TARGET == HWY_AVX3

// GCC's intrinsics for AMX do not tell it which memory they touch.

template <int kRegister>
HWY_INLINE void amx_load(const float* from, int64_t row_step) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(row_step), "i"(kRegister) : "memory");
}

template <int kRegister>
HWY_INLINE void amx_store(float* to, int64_t row_step) {  // NOLINT(readability-non-const-parameter)
  asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(row_step), "i"(kRegister) : "memory");
}

/// Registers 0 to 3 hold a block of c in quarters, 4 and 5 its rows of a, and 6 and 7 its columns of b.
void multiply_in_amx(Product product, const Tile a, const Tile b, const Tile c, float factor) {
  constexpr int64_t kSide = kAmxBlock / 2;
  struct alignas(64) Shapes {
    uint8_t palette[16] = {1};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Shapes kShapes;
  asm volatile("ldtilecfg %0" : : "m"(kShapes));
  alignas(64) float sums[kAmxBlock][kAmxBlock];
  for (int64_t row = 0; row < c.rows; row += kAmxBlock) {
    for (int64_t column = 0; column < c.columns; column += kAmxBlock) {
      asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
      for (int64_t k = 0; k < b.rows; k += kSide) {
        amx_load<4>(a.row(row) + k, a.row_step);
        amx_load<6>(b.at(k, column), b.row_step);
        asm volatile("tdpbf16ps %tmm6, %tmm4, %tmm0");
        amx_load<7>(b.at(k, column) + kSide, b.row_step);
        asm volatile("tdpbf16ps %tmm7, %tmm4, %tmm1");
        amx_load<5>(a.row(row + kSide) + k, a.row_step);
        asm volatile("tdpbf16ps %tmm6, %tmm5, %tmm2; tdpbf16ps %tmm7, %tmm5, %tmm3");
      }
      amx_store<0>(&sums[0][0], kAmxBlock);
      amx_store<1>(&sums[0][kSide], kAmxBlock);
      amx_store<2>(&sums[kSide][0], kAmxBlock);
      amx_store<3>(&sums[kSide][kSide], kAmxBlock);
      for (int64_t i = 0; i < kAmxBlock; ++i) {
        for (int64_t j = 0; j < kAmxBlock; j += kLanes) {
          float* to = c.row(row + i) + column + j;
          store(to,
                product == Product::add ? load(to) + load(&sums[i][j]) : load(&sums[i][j]) * splat(factor));
        }
      }
    }
  }
  asm volatile("tilerelease");  // Tiles in use make each switch of threads and each signal dearer.
}

#endif

}  // namespace

void Multiplier::multiply(Product product, const Tile& a, const Tile& b, const Tile& c, float factor) const {
#if HWY_TARGET == HWY_AVX3
  if (unit_ == ProductUnit::amx) return multiply_in_amx(product, a, b, c, factor);
#endif
  if (takes_pairs()) return multiply_in_vectors<Terms::pairs_on_unit>(product, a, b, c, factor);
  multiply_in_vectors<Terms::floats>(product, a, b, c, factor);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
