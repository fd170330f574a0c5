// Small matrices that stay in the cache, and their product. Their elements are 32-bit words: FP32 numbers or,
// in the operands of a BF16 unit, pairs of BF16 numbers that follow each other in the sum. Included once for
// each target: see simd.h.

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// The least block of a product that is kept in registers. Tiles are padded to whole blocks.
constexpr int64_t kBlockRows = 4;
constexpr int64_t kBlockColumns = 2 * kLanes;
/// AMX's block has this many rows, and sums this many numbers at a time.
constexpr int64_t kAmxBlock = 32;
/// The words in a line of the cache. Operands are transposed in squares of this side.
constexpr int64_t kLine = 16;
constexpr int64_t kPanelColumns = std::max(kBlockColumns, kLine);

/// A matrix that does not own its elements.
struct Tile {
  /// One whose panels each lie in one piece, which is how a product walks its right operand.
  static Tile in_panels(float* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, kPanelColumns, rows * kPanelColumns};
  }

  float* row(int64_t index) const { return data + index * row_step; }
  float* at(int64_t row_index, size_t column) const {
    return row(row_index) + column / kPanelColumns * panel_step + column % kPanelColumns;
  }

  Tile slice(int64_t first_row, int64_t count) const {
    return {row(first_row), count, columns, row_step, panel_step};
  }

  float* data;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t panel_step = kPanelColumns;  ///< From a word to the one that is kPanelColumns to its right.
};

/// A matrix of numbers of any type, to be read.
struct Matrix {
  Matrix(Input data, int64_t rows, int64_t columns, int64_t step)
      : data(data), rows(rows), columns(columns), step(step) {}
  Matrix(const Tile& floats) : Matrix(floats.data, floats.rows, floats.columns, floats.row_step) {}

  Matrix transposed() const {
    Matrix result = *this;
    std::swap(result.rows, result.columns);
    result.is_transposed = !is_transposed;
    return result;
  }

  /// As much as there is of so many rows and columns, from a corner on.
  Matrix part(int64_t row, int64_t most_rows, int64_t column, int64_t most_columns) const {
    Matrix result = *this;
    result.rows = std::clamp<int64_t>(rows - row, 0, most_rows);
    result.columns = std::clamp<int64_t>(columns - column, 0, most_columns);
    if (result.rows > 0 && result.columns > 0)
      result.data = data + (is_transposed ? column * step + row : row * step + column);
    return result;
  }

  /// Asks for its lines of the cache. It must not be transposed.
  HWY_INLINE void prefetch() const {
    const auto in_line = static_cast<int64_t>(kLine * sizeof(float) / size_of(data.dtype()));
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; column += in_line)
        __builtin_prefetch((data + (row * step + column)).data());
    }
  }

  Input data;
  int64_t rows;
  int64_t columns;
  int64_t step;  ///< Between rows, or between columns if it is transposed.
  bool is_transposed = false;
};

/// Fills `to` with the transpose of `from`, whose rows and columns are multiples of kLine.
void transpose(const Tile& from, const Tile& to);

/// What a word holds, and for pairs whether AVX-512's BF16 instruction may multiply them.
enum class Terms { floats, pairs, pairs_on_unit };

/// sum + a·b, or plus the products of both halves if the words are pairs.
template <Terms kTerms>
HWY_INLINE Vec add_product(Vec a, Vec b, Vec sum) {
  if constexpr (kTerms == Terms::floats) return hn::MulAdd(a, b, sum);
#if HWY_TARGET == HWY_AVX3
  if constexpr (kTerms == Terms::pairs_on_unit) {
    // The intrinsic would need a target of its own, and so another build of every kernel.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  const auto high = [](Vec pair) HWY_ATTR { return hn::And(pair, hn::BitCast(kFloats, splat_int(~0xFFFF))); };
  const auto low = [](Vec pair)
                       HWY_ATTR { return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kInts, pair))); };
  return hn::MulAdd(low(a), low(b), hn::MulAdd(high(a), high(b), sum));
}

enum class Product { assign, add };

/// Multiplies tiles on one unit. A target that lacks the unit's instructions does the same arithmetic slowly.
class Multiplier {
 public:
  /// For operands of this type.
  explicit Multiplier(DType dtype = DType::f32, ProductUnit bf16_unit = ProductUnit::fma)
      : unit_(dtype == DType::bf16 ? bf16_unit : ProductUnit::fma) {}

  ProductUnit unit() const { return unit_; }
  bool takes_pairs() const { return unit_ != ProductUnit::fma; }
  int64_t numbers_in_word() const { return takes_pairs() ? 2 : 1; }

  /// The words that a sum of so many terms takes, padded as the unit needs.
  int64_t words(int64_t terms) const {
    return ceil_div(unit_ == ProductUnit::amx ? round_up(terms, kAmxBlock) : terms, numbers_in_word());
  }
  int64_t padded_rows(int64_t rows) const {
    return round_up(rows, unit_ == ProductUnit::amx ? kAmxBlock : kBlockRows);
  }

  // These fill `to` with an operand, and with zeros beyond it. `to` has whole vectors in a row, and if the
  // operand is transposed, multiples of kLine both ways. Only a right operand may be in panels.
  void pack_left(const Matrix& a, const Tile& to) const;
  void pack_right(const Matrix& b, const Tile& to) const;

  /// c = factor · a·b, or c += a·b. The sum is as long as `b` has rows, and starts from zero for each
  /// element.
  void assign(const Tile& a, const Tile& b, const Tile& c, float factor = 1) const {
    multiply(Product::assign, a, b, c, factor);
  }
  void add(const Tile& a, const Tile& b, const Tile& c) const { multiply(Product::add, a, b, c, 1); }

 private:
  void multiply(Product product, const Tile& a, const Tile& b, const Tile& c, float factor) const;

  ProductUnit unit_;
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
