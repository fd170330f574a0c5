#include <cstring>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/tile_packing.cpp"
#include <lockstep/kernels/cpu/matmul/tile.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

/// How the numbers of a matrix, as it lies in memory, become words.
enum class Words { widened, pairs_in_row, pairs_in_column };

/// Fills a row of `to` with `word(at)` for the first `count` words, and with zeros after them.
template <class Word>
HWY_INLINE void fill_row(const Tile to, int64_t row, int64_t count, const Word& word) {
  int64_t column = 0;
  for (; column + kPanelColumns <= count; column += kPanelColumns) {
    float* panel = to.at(row, column);
    for (int64_t i = 0; i < kPanelColumns; i += kLanes) store(panel + i, word(Lanes{column + i, kLanes}));
  }
  for (; column < to.columns; column += kLanes)
    store(to.at(row, column), column < count ? word(Lanes{column, count - column}) : splat(0));
}

HWY_INLINE void write_words_of(Words words, const Input data, const Matrix from, const Tile to) {
  const int64_t rows = words == Words::pairs_in_column ? ceil_div<int64_t>(from.rows, 2) : from.rows;
  for (int64_t row = 0; row < to.rows; ++row) {
    if (row >= rows) {
      fill_row(to, row, 0, [](Lanes /*at*/) HWY_ATTR { return splat(0); });
    } else if (words == Words::widened) {
      const Input numbers = data + row * from.step;
      fill_row(to, row, from.columns, [=](Lanes at) HWY_ATTR { return numbers[at]; });
    } else if (words == Words::pairs_in_row) {
      const Output halves(to.row(row), DType::bf16);
      const Input numbers = data + row * from.step;
      if (data.dtype() == DType::bf16) {
        copy(numbers, halves, from.columns);
      } else {
        for (const Lanes at : vectors(from.columns)) halves.set(at, numbers[at]);
      }
      if (from.columns < 2 * to.columns) clear(halves + from.columns, 2 * to.columns - from.columns);
    } else {
      const bool has_second = 2 * row + 1 < from.rows;
      const Input first = data + 2 * row * from.step;
      const Input second = first + (has_second ? from.step : 0);
      const auto bits = [=](Vec values) HWY_ATTR {
        return hn::BitCast(kInts, data.dtype() == DType::bf16 ? values : nearest_bf16(values));
      };
      fill_row(to, row, from.columns, [=](Lanes at) HWY_ATTR {
        const IntVec low = hn::ShiftRight<16>(bits(first[at])) & splat_int(0xFFFF);
        return hn::BitCast(kFloats, has_second ? low | bits(second[at]) : low);
      });
    }
  }
}

HWY_NOINLINE HWY_FLATTEN void write_words(Words words, const Matrix& from, const Tile& to) {
  // With a type that it knows, the compiler takes the branches out of the loops.
  const void* data = from.data.data();
  switch (from.data.dtype()) {
    case DType::f32:
      return write_words_of(words, {data, DType::f32}, from, to);
    case DType::bf16:
      return write_words_of(words, {data, DType::bf16}, from, to);
    case DType::f16:
      return write_words_of(Words::widened, {data, DType::f16}, from, to);
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("a matrix product", from.data.dtype());
  write_words_of(Words::widened, {data, DType::f16}, from, to);
}

void write_transposed_words(Words words, const Matrix& from, const Tile& to) {
  constexpr int64_t kRun = 256;
  const int64_t down = words == Words::pairs_in_column ? 2 : 1;
  const int64_t along = words == Words::pairs_in_row ? 2 : 1;
  const DType of_words = words == Words::pairs_in_row ? DType::bf16 : DType::f32;
  alignas(64) float buffer[kLine * (kRun + kLine)];
  for (int64_t row = 0; row < to.columns; row += kLine) {
    for (int64_t column = 0; column < to.rows; column += kRun) {
      Tile run{buffer, kLine, std::min(kRun, to.rows - column), kRun + kLine};
      const Matrix part = from.part(row * down, kLine * down, column * along, run.columns * along);
      // The processor cannot foresee short pieces of many rows.
      if (to.rows < kRun) from.part((row + kLine) * down, kLine * down, 0, from.columns).prefetch();
      const bool is_words_already = down == 1 && part.data.dtype() == of_words && part.rows == kLine &&
                                    part.columns == run.columns * along && part.step % along == 0 &&
                                    reinterpret_cast<uintptr_t>(part.data.data()) % sizeof(float) == 0;
      if (is_words_already) {
        run.data = static_cast<float*>(const_cast<void*>(part.data.data()));
        run.row_step = part.step / along;
      } else {
        write_words(words, part, run);
      }
      transpose(run, {to.at(column, row), run.columns, kLine, to.row_step});
    }
  }
}

}  // namespace

void transpose(const Tile& from_tile, const Tile& to_tile) {
  const Tile from = from_tile;  // which no store can change
  const Tile to = to_tile;
  for (int64_t first = 0; first < from.rows; first += kLine) {
    for (int64_t column = 0; column < from.columns; column += kLanes) {
      for (int64_t row = first; row < first + kLine; row += 4) {
        const auto words = [&](int64_t i) HWY_ATTR { return load(from.row(row + i) + column); };
        float columns[kLanes][4];
        hn::StoreInterleaved4(words(0), words(1), words(2), words(3), kFloats, &columns[0][0]);
        for (int64_t i = 0; i < kLanes; ++i)
          std::memcpy(to.row(column + i) + row, columns[i], sizeof(columns[i]));
      }
    }
  }
}

void Multiplier::pack_left(const Matrix& a, const Tile& to) const {
  if (a.is_transposed)
    return write_transposed_words(takes_pairs() ? Words::pairs_in_column : Words::widened, a.transposed(),
                                  to);
  write_words(takes_pairs() ? Words::pairs_in_row : Words::widened, a, to);
}

void Multiplier::pack_right(const Matrix& b, const Tile& to) const {
  if (b.is_transposed)
    return write_transposed_words(takes_pairs() ? Words::pairs_in_row : Words::widened, b.transposed(), to);
  write_words(takes_pairs() ? Words::pairs_in_column : Words::widened, b, to);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
