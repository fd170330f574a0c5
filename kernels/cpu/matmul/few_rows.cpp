#include <array>
#include <cstring>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/few_rows.cpp"
#include <lockstep/kernels/cpu/matmul/gemm.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kDotColumns = 4;
constexpr int64_t kDotRows = HWY_TARGET == HWY_AVX3 ? 4 : 2;  // as many sums as there are registers for
constexpr int64_t kVectorBytes = kLanes * sizeof(float);
constexpr int64_t kAhead = 2 * kDotColumns;
constexpr int64_t kBand = GemmTiling::kStep;

/// Rows of both operands, as bytes.
struct DotTile {
  const std::byte* a;
  int64_t a_step;
  std::array<const std::byte*, kDotColumns> b;
  int64_t length;
  const std::byte* upcoming;  ///< kDotColumns times that length of b, to be fetched meanwhile.
};

HWY_INLINE void store_totals(const Vec (&dots)[kDotColumns], float* totals) {
#if HWY_TARGET == HWY_SCALAR
  for (int64_t i = 0; i < kDotColumns; ++i) totals[i] = sum_of_lanes(dots[i]);
#else
  // Each 128 bits get a share of all four totals.
  const hn::Repartition<uint64_t, FloatTag> twos;
  const auto fold = [](Vec a, Vec b) HWY_ATTR {
    return hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b);
  };
  const auto left = hn::BitCast(twos, fold(dots[0], dots[1]));
  const auto right = hn::BitCast(twos, fold(dots[2], dots[3]));
  float shares[kLanes];
  store(shares, hn::BitCast(kFloats, hn::InterleaveLower(twos, left, right)) +
                    hn::BitCast(kFloats, hn::InterleaveUpper(twos, left, right)));
  const hn::Full128<float> four;
  auto total = hn::LoadU(four, shares);
  for (int64_t i = kDotColumns; i < kLanes; i += kDotColumns) total += hn::LoadU(four, shares + i);
  hn::StoreU(total, four, totals);
#endif
}

/// The rows of `sums` are kBand apart. A row's bits do not depend on the rows beside it.
template <Terms kTerms, int64_t kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_dot_tile(const DotTile& given, float* sums) {
  const DotTile tile = given;  // which no store can change
  Vec dots[kRows][kDotColumns];
  for (auto& row : dots) {
    for (Vec& dot : row) dot = splat(0);
  }
  const auto add_terms = [&](auto words_at) HWY_ATTR {
    Vec x[kRows];
    for (int64_t row = 0; row < kRows; ++row) x[row] = words_at(tile.a + row * tile.a_step);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kDotColumns; ++i) {
      const Vec weights = words_at(tile.b[i]);
#pragma GCC unroll 4
      for (int64_t row = 0; row < kRows; ++row)
        dots[row][i] = add_product<kTerms>(x[row], weights, dots[row][i]);
    }
  };
  int64_t at = 0;
  for (; at + kVectorBytes <= tile.length; at += kVectorBytes) {
    for (int64_t line = 0; line < kDotColumns * kVectorBytes; line += 64)
      __builtin_prefetch(tile.upcoming + (kDotColumns * at + line));
    add_terms([at](const std::byte* row) HWY_ATTR {
      Vec words;
      std::memcpy(&words.raw, row + at, kVectorBytes);  // pairs need not be aligned as floats are
      return words;
    });
  }
  if (at < tile.length) {
    float rest[kRows + kDotColumns][kLanes] = {};
    for (int64_t i = 0; i < kRows; ++i) std::memcpy(rest[i], tile.a + i * tile.a_step + at, tile.length - at);
    for (int64_t i = 0; i < kDotColumns; ++i) std::memcpy(rest[kRows + i], tile.b[i] + at, tile.length - at);
    add_terms([&, next = 0](const std::byte* /*row*/) mutable HWY_ATTR { return load(rest[next++]); });
  }
#pragma GCC unroll 4
  for (int64_t row = 0; row < kRows; ++row) store_totals(dots[row], sums + row * kBand);
}

template <Terms kTerms>
void multiply_band(const Gemm& gemm, int64_t first) {
  const int64_t count = std::min(kBand, gemm.b.columns - first);
  const auto size = static_cast<int64_t>(size_of(gemm.a.data.dtype()));
  const auto weights = [&](int64_t column) {
    return static_cast<const std::byte*>(
        (gemm.b.data + std::min(first + column, gemm.b.columns - 1) * gemm.b.step).data());
  };
  float sums[kMostFewRows][kBand];
  for (int64_t column = 0; column < count; column += kDotColumns) {
    DotTile tile{.a_step = gemm.a.step * size,
                 .b = {weights(column), weights(column + 1), weights(column + 2), weights(column + 3)},
                 .length = gemm.a.columns * size,
                 .upcoming = weights(column + kAhead)};
    for (int64_t row = 0; row < gemm.a.rows;) {
      tile.a = static_cast<const std::byte*>(gemm.a.data.data()) + row * tile.a_step;
      const bool is_whole = row + kDotRows <= gemm.a.rows;
      (is_whole ? multiply_dot_tile<kTerms, kDotRows> : multiply_dot_tile<kTerms, 1>)(tile,
                                                                                      &sums[row][column]);
      row += is_whole ? kDotRows : 1;
    }
  }
  for (int64_t row = 0; row < gemm.a.rows; ++row) {
    const Output c = gemm.c + (row * gemm.c_step + first);
    if (gemm.bias.data() != nullptr) {
      add(sums[row], gemm.bias + first, c, count);
    } else if (gemm.accumulates) {
      add(sums[row], c, c, count);
    } else {
      copy(sums[row], c, count);
    }
  }
}

}  // namespace

bool Gemm::takes_dot_products() const {
  const DType dtype = b.data.dtype();
  const bool is_plain = a.data.dtype() == dtype && dtype != DType::f16 && !a.is_transposed;
  return is_plain && b.is_transposed && has_few_rows({all_rows, b.columns, a.columns});
}

void Gemm::run_dot_products(int threads) const {
  const auto multiply = b.data.dtype() == DType::f32 ? multiply_band<Terms::floats>
                        : multiplier.takes_pairs()   ? multiply_band<Terms::pairs_on_unit>
                                                     : multiply_band<Terms::pairs>;
  in_parallel(threads, ceil_div(b.columns, kBand), kBand * a.columns, [&](Share share) {
    for (int64_t band = share.begin; band < share.end; ++band) multiply(*this, band * kBand);
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
