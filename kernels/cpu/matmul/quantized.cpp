#include <array>
#include <cstring>
#include <numeric>

#include <lockstep/kernels/ops/matmul/quantized.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/quantized.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kHalfWeights = kBlockWeights / 2;
static_assert(kHalfWeights % kLanes == 0);

constexpr float kZeroLevel = 8;  // in q4_0

constexpr int64_t kPanelRows = 3;  // with kTileRows, as many sums as AVX2 has registers for
constexpr int64_t kTileRows = 4;
constexpr int64_t kPanelColumns = 1024;
constexpr int64_t kTaskRows = 16 * kPanelRows;

/// Every fp16 as FP32, by its bits. A matrix's scales are alike, so few cache lines of it are in use.
const float* all_scales() {
  static const std::vector<float> scales = [] {
    std::vector<uint16_t> bits(size_t{1} << 16);
    std::iota(bits.begin(), bits.end(), 0);
    std::vector<float> widened(bits.size());
    convert(bits.data(), DType::f16, widened.data(), DType::f32, bits.size());
    return widened;
  }();
  return scales.data();
}

/// A place in a run of blocks.
template <Quantization kFormat>
struct Blocks {
  static constexpr bool kHasOffset = kFormat == Quantization::q4_0;

  /// The place that is a multiple of kBlockWeights further on.
  Blocks operator+(int64_t weights) const {
    return {bytes + weights / kBlockWeights * block_bytes(kFormat), scales};
  }

  HWY_INLINE Vec scale() const {
    uint16_t bits = 0;
    std::memcpy(&bits, bytes, sizeof(bits));
    return splat(scales[bits]);
  }

  /// The first block's levels from `first` on, as they are stored.
  HWY_INLINE Vec levels(int64_t first) const {
    const uint8_t* packed = bytes + kBlockScaleBytes;
    if constexpr (kFormat == Quantization::q8_0) {
      const auto* signed_bytes = reinterpret_cast<const int8_t*>(packed + first);
      return hn::ConvertTo(kFloats,
                           hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<int8_t, IntTag>(), signed_bytes)));
    } else {
      const IntVec pairs =
          hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint8_t, IntTag>(), packed + first % kHalfWeights));
      return hn::ConvertTo(kFloats, first < kHalfWeights ? pairs & splat_int(15) : hn::ShiftRight<4>(pairs));
    }
  }

  void decode(float* to, int64_t count) const {
    for (Blocks block = *this; count > 0; count -= kBlockWeights, to += kBlockWeights) {
      const Vec factor = block.scale();
      for (int64_t i = 0; i < kBlockWeights; i += kLanes) {
        store(to + i, (kHasOffset ? block.levels(i) - splat(kZeroLevel) : block.levels(i)) * factor);
      }
      block = block + kBlockWeights;
    }
  }

  const uint8_t* bytes;
  const float* scales;
};

template <Quantization kFormat>
Kernel dequantize_as(const Dequantize& op, int64_t rows, int threads) {
  return [op, rows, threads, scales = all_scales()](const KernelArgs& args) {
    const Blocks<kFormat> blocks{args.in<uint8_t>(0), scales};
    const int64_t columns = op.matrix.columns;
    in_parallel(threads, rows, columns, [&](Share share) {
      float decoded[kPanelColumns];
      for (int64_t row = share.begin; row < share.end; ++row) {
        const Output to = Output(args.outputs[0], op.dtype) + row * columns;
        const int64_t source = args.inputs.size() == 2 ? args.in<int32_t>(1)[row] : row;
        if (source < 0 || source >= op.matrix.rows) {
          clear(to, columns);
          continue;
        }
        for (int64_t first = 0; first < columns; first += kPanelColumns) {
          const int64_t size = std::min(kPanelColumns, columns - first);
          (blocks + (source * columns + first)).decode(decoded, size);
          copy(decoded, to + first, size);
        }
      }
    });
  };
}

Kernel dequantize_kernel(const Dequantize& op, const Signature& signature, Context& context) {
  const auto make = op.matrix.format == Quantization::q8_0 ? dequantize_as<Quantization::q8_0>
                                                           : dequantize_as<Quantization::q4_0>;
  return make(op, signature.outputs[0].rows(), context.threads);
}

/// For each block's width of x, a vector whose lanes add up to -kZeroLevel · Σx. A sum that starts from it
/// needs no subtraction for each weight.
void offset_terms(const float* x, int64_t columns, float* offsets) {
  for (; columns > 0; columns -= kBlockWeights, x += kBlockWeights, offsets += kLanes) {
    Vec sum = splat(0);
    for (int64_t i = 0; i < kBlockWeights; i += kLanes) sum += load(x + i);
    store(offsets, sum * splat(-kZeroLevel));
  }
}

/// One row of x times the transpose of `rows` -> sums, which has room for whole panels. A panel's rows are
/// decoded in registers, and take turns so that no sum waits for its last term.
template <Quantization kFormat>
void multiply_row(const float* x, const float* offsets, Blocks<kFormat> blocks, int64_t rows, int64_t columns,
                  float* sums) {
  const int64_t panel_bytes = kPanelRows * columns / kBlockWeights * block_bytes(kFormat);
  const int64_t ahead = panel_bytes + 4096;  // far enough to hide the memory's latency
  for (int64_t row = 0; row < rows; row += kPanelRows) {
    Blocks<kFormat> next[kPanelRows];
    Vec totals[kPanelRows];
    for (int64_t p = 0; p < kPanelRows; ++p) {
      next[p] = blocks + std::min(row + p, rows - 1) * columns;  // the last row fills up a short panel
      totals[p] = splat(0);
    }
    for (int64_t block = 0; block < columns / kBlockWeights; ++block) {
      Vec unscaled[kPanelRows];
      std::fill_n(unscaled, kPanelRows, blocks.kHasOffset ? load(offsets + block * kLanes) : splat(0));
#pragma GCC unroll 8
      for (int64_t i = 0; i < kBlockWeights; i += kLanes) {
        const Vec values = load(x + block * kBlockWeights + i);
        for (int64_t p = 0; p < kPanelRows; ++p)
          unscaled[p] = hn::MulAdd(next[p].levels(i), values, unscaled[p]);
      }
      for (int64_t p = 0; p < kPanelRows; ++p) {
        totals[p] = hn::MulAdd(unscaled[p], next[p].scale(), totals[p]);
        __builtin_prefetch(next[p].bytes + ahead);  // the hardware loses track of such short streams
        next[p] = next[p] + kBlockWeights;
      }
    }
    for (int64_t p = 0; p < kPanelRows; ++p) sums[row + p] = sum_of_lanes(totals[p]);
  }
}

/// Adds the products of `kRows` rows of x and a panel's rows to `sums`, whose rows are kTaskRows apart.
template <int64_t kRows>
void multiply_panel(const float* x, int64_t x_stride, const float* panel, int64_t count, float* sums) {
  Vec tile[kRows][kPanelRows];
  for (auto& row : tile) std::fill_n(row, kPanelRows, splat(0));
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec weights[kPanelRows];
    for (int64_t p = 0; p < kPanelRows; ++p) weights[p] = load(panel + p * kPanelColumns + i);
    for (int64_t row = 0; row < kRows; ++row) {
      const Vec values = load(x + row * x_stride + i);
      for (int64_t p = 0; p < kPanelRows; ++p) tile[row][p] = hn::MulAdd(values, weights[p], tile[row][p]);
    }
  }
#pragma GCC unroll 4
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t p = 0; p < kPanelRows; ++p) sums[row * kTaskRows + p] += sum_of_lanes(tile[row][p]);
  }
}

/// x [x_rows, columns] times the transpose of up to kTaskRows `rows` -> sums [x_rows, kTaskRows].
/// Several rows of x share the cost of decoding, through a panel that stays in the cache.
template <Quantization kFormat>
void multiply_blocks(const float* x, int64_t x_rows, Blocks<kFormat> blocks, int64_t rows, int64_t columns,
                     float* sums) {
  constexpr std::array kByRows{multiply_panel<1>, multiply_panel<2>, multiply_panel<3>, multiply_panel<4>};
  static_assert(kByRows.size() == kTileRows);
  clear(sums, x_rows * kTaskRows);
  HWY_ALIGN float panel[kPanelRows * kPanelColumns];
  for (int64_t row = 0; row < rows; row += kPanelRows) {
    for (int64_t column = 0; column < columns; column += kPanelColumns) {
      const int64_t count = std::min(kPanelColumns, columns - column);
      for (int64_t p = 0; p < kPanelRows; ++p) {  // the last row fills up a short panel
        (blocks + (std::min(row + p, rows - 1) * columns + column)).decode(panel + p * kPanelColumns, count);
      }
      for (int64_t x_row = 0; x_row < x_rows; x_row += kTileRows) {
        kByRows[std::min(kTileRows, x_rows - x_row) - 1](x + x_row * columns + column, columns, panel, count,
                                                         sums + x_row * kTaskRows + row);
      }
    }
  }
}

template <Quantization kFormat>
Kernel quantized_product_as(const QuantizedProduct& op, const TensorSpec& x_spec, int threads) {
  return [op, threads, dtype = x_spec.dtype, x_rows = x_spec.rows(), rows = op.matrix.rows,
          columns = op.matrix.columns, scales = all_scales()](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    auto* x = scratch.take<float>(x_rows * columns);
    auto* offsets = scratch.take<float>(columns / kBlockWeights * kLanes);
    widen(args.inputs[0], dtype, x, x_rows * columns);
    if (x_rows == 1 && Blocks<kFormat>::kHasOffset) offset_terms(x, columns, offsets);
    const Blocks<kFormat> blocks{args.in<uint8_t>(1), scales};
    in_parallel(threads, ceil_div(rows, kTaskRows), kTaskRows * columns, [&](Share share) {
      for (int64_t first = share.begin * kTaskRows; first < share.end * kTaskRows; first += kTaskRows) {
        const int64_t count = std::min(kTaskRows, rows - first);
        float sums[kMostQuantizedProductRows * kTaskRows];
        if (x_rows == 1) {
          multiply_row(x, offsets, blocks + first * columns, count, columns, sums);
        } else {
          multiply_blocks(x, x_rows, blocks + first * columns, count, columns, sums);
        }
        for (int64_t x_row = 0; x_row < x_rows; ++x_row) {
          const Output result = Output(args.outputs[0], op.result) + (x_row * rows + first);
          if (args.inputs.size() == 3) {
            add(sums + x_row * kTaskRows, Input(args.inputs[2], op.result) + first, result, count);
          } else {
            copy(sums + x_row * kTaskRows, result, count);
          }
        }
      }
    });
  };
}

Kernel quantized_product_kernel(const QuantizedProduct& op, const Signature& signature, Context& context) {
  const auto make = op.matrix.format == Quantization::q8_0 ? quantized_product_as<Quantization::q8_0>
                                                           : quantized_product_as<Quantization::q4_0>;
  return make(op, signature.inputs[0], context.threads);
}

}  // namespace

void add_quantized_kernels(KernelTable<Context>& table) {
  table.add(dequantize_kernel);
  table.add(quantized_product_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
