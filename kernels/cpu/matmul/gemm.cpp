#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/gemm.cpp"
#include <lockstep/kernels/cpu/matmul/gemm.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStep = GemmTiling::kStep;

/// Rows, columns or terms of a product.
struct Range {
  /// Part `index` of `parts` that are as even as cuts at multiples of `step` can make them.
  Range part(int64_t index, int64_t parts, int64_t step) const {
    const int64_t steps = ceil_div(count, step);
    const int64_t begin = steps * index / parts * step;
    return {first + begin, std::min(steps * (index + 1) / parts * step, count) - begin};
  }

  /// Calls `body` with each of the fewest such parts that are no longer than `most`, a multiple of `step`.
  template <class Body>
  void for_parts(int64_t most, int64_t step, const Body& body) const {
    const int64_t parts = ceil_div(count, most);
    for (int64_t index = 0; index < parts; ++index) body(part(index, parts, step));
  }

  int64_t end() const { return first + count; }

  int64_t first;
  int64_t count;
};

/// One block of the result. A strip of a stays in the first cache while panels of b pass it from the second.
class GemmBlock {
 public:
  GemmBlock(const Gemm& gemm, const GemmTiling& tiling, Range rows, Range columns, float* scratch)
      : gemm_(gemm),
        multiplier_(gemm.multiplier),
        tiling_(tiling),
        rows_(rows),
        columns_(columns),
        left_(scratch),
        right_(left_ + tiling.left_floats()),
        sums_(right_ + tiling.right_floats()) {}

  void add_terms(Range terms) const {
    const int64_t words = multiplier_.words(terms.count);
    const int64_t depth = round_up(words, kLine);
    const int64_t most_columns =
        std::min(GemmTiling::kRightWords / depth / kStep * kStep, GemmTiling::kRightColumns);
    const Matrix a = gemm_.a.part(rows_.first, rows_.count, terms.first, terms.count);
    const int64_t strip = multiplier_.unit() == ProductUnit::amx ? kAmxBlock
                          : HWY_TARGET == HWY_AVX3               ? 16
                                                                 : 12;
    const int64_t packed_together = a.is_transposed ? GemmTiling::kStrips : strip;
    const bool is_reused = columns_.count > most_columns;

    columns_.for_parts(most_columns, kStep, [&](Range columns) {
      Tile right = Tile::in_panels(right_, depth, round_up(columns.count, kPanelColumns));
      multiplier_.pack_right(gemm_.b.part(terms.first, terms.count, columns.first, columns.count), right);
      right.rows = words;
      for (int64_t row = 0; row < a.rows; row += strip) {
        const int64_t count = std::min(strip, a.rows - row);
        Tile left{left_ + (is_reused ? row : row % packed_together) * (depth + kLine), count, depth,
                  depth + kLine};
        if (columns.first == columns_.first && row % packed_together == 0) {
          const Matrix part = a.part(row, packed_together, 0, a.columns);
          const int64_t padded = multiplier_.padded_rows(part.rows);
          multiplier_.pack_left(part, left.slice(0, a.is_transposed ? round_up(padded, kLine) : padded));
        }
        multiply_strip(left, right, {rows_.first + row, count}, columns, terms);
      }
    });
  }

 private:
  void multiply_strip(const Tile& left, const Tile& right, Range rows, Range columns, Range terms) const {
    const int64_t n = gemm_.c_step;
    const Output c = gemm_.c + (rows.first * n + columns.first);
    const bool is_first = terms.first == 0;
    const bool is_last = terms.end() == gemm_.a.columns;
    const bool has_bias = gemm_.bias.data() != nullptr;

    Tile sums{static_cast<float*>(c.data()), multiplier_.padded_rows(rows.count),
              round_up(columns.count, kBlockColumns), n};
    const bool in_place =
        c.dtype() == DType::f32 && sums.rows == rows.count && columns_.count % kBlockColumns == 0;
    if (!in_place) {
      sums.data = sums_;
      sums.row_step = sums.columns;
      if (!is_first || !is_last) {
        sums.row_step = tiling_.sums_step();
        sums.data = sums.row(rows.first - rows_.first) + (columns.first - columns_.first);
      }
    }
    if (is_first && (has_bias || (gemm_.accumulates && !in_place))) {
      for (int64_t row = 0; row < rows.count; ++row)
        copy(has_bias ? gemm_.bias + columns.first : Input(c + row * n), sums.row(row), columns.count);
    }
    if (is_first && !has_bias && !gemm_.accumulates) {
      multiplier_.assign(left, right, sums);
    } else {
      multiplier_.add(left, right, sums);
    }
    if (!is_last || in_place) return;
    const Matrix next =
        Matrix(gemm_.c, rows_.end(), n, n).part(rows.end(), rows.count, columns.first, columns.count);
    for (int64_t row = 0; row < rows.count; ++row) {
      next.part(row, 1, 0, columns.count).prefetch();
      copy(sums.row(row), c + row * n, columns.count);
    }
  }

  const Gemm& gemm_;
  Multiplier multiplier_;
  const GemmTiling& tiling_;
  Range rows_;
  Range columns_;
  float* left_;
  float* right_;
  float* sums_;
};

/// Each thread takes one rectangle of the result, and packs what that needs. Returns how many lie above each
/// other.
int count_bands(int threads, int64_t m, int64_t n) {
  constexpr int64_t kCostOfPacking = 16;  // in products, for each number
  const auto cost = [&](int bands) {
    const int64_t rows = ceil_div(m, bands * kLine) * kLine;
    const int64_t columns = ceil_div(n, threads / bands * kStep) * kStep;
    return rows * columns + kCostOfPacking * (rows + columns);
  };
  int best = 1;
  for (int bands = 2; bands <= threads; ++bands) {
    if (threads % bands == 0 && cost(bands) < cost(best)) best = bands;
  }
  return best;
}

}  // namespace

void Gemm::run(int threads, float* scratch) const {
  if (takes_dot_products()) return run_dot_products(threads);
  const GemmTiling tiling({a.rows, b.columns, a.columns});
  if (a.rows * b.columns * a.columns < kFewProducts) threads = 1;
  const int bands = count_bands(threads, a.rows, b.columns);
  in_parallel(threads, threads, kLittleWork, [&](Share share) {
    const Range own_rows = Range{0, a.rows}.part(share.thread % bands, bands, kLine);
    const Range own_columns = Range{0, b.columns}.part(share.thread / bands, threads / bands, kStep);
    own_columns.for_parts(GemmTiling::kColumns, kStep, [&](Range columns) {
      own_rows.for_parts(GemmTiling::kRows, GemmTiling::kStrips, [&](Range rows) {
        const GemmBlock block(*this, tiling, rows, columns, scratch + share.thread * tiling.thread_floats());
        Range{0, a.columns}.for_parts(GemmTiling::kDepth * multiplier.numbers_in_word(), kAmxBlock,
                                      [&](Range terms) { block.add_terms(terms); });
      });
    });
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
