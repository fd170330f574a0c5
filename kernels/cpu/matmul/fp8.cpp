#include <array>
#include <bit>
#include <numeric>

#include <lockstep/kernels/ops/matmul/fp8.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/fp8.cpp"
#include <lockstep/kernels/cpu/simd.h>

// No processor multiplies FP8 faster than BF16. These kernels are here to round as a GPU does.
HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// Magnitudes are in the order of their bits. A NaN is passed over.
float largest_bf16(int threads, const uint16_t* x, int64_t count, uint16_t* of_threads) {
  constexpr uint16_t kInfinity = 0x7F80;
  std::fill_n(of_threads, threads, 0);
  in_parallel(threads, count, 1, [&](Share share) HWY_ATTR {
    uint16_t largest = 0;
    for (int64_t i = share.begin; i < share.end; ++i) {
      const uint16_t size = x[i] & 0x7FFF;
      largest = std::max<uint16_t>(largest, size > kInfinity ? 0 : size);
    }
    of_threads[share.thread] = largest;
  });
  return std::bit_cast<float>(uint32_t{*std::max_element(of_threads, of_threads + threads)} << 16);
}

/// One that is kFp8Alignment rows high and as wide, from this corner on.
struct Fp8Square {
  static constexpr int64_t kSide = kFp8Alignment;

  Fp8Square(Input corner, int64_t rows, int64_t step, float factor, DType dtype) {
    std::array<float, kSide * kSide> values{};
    for (int64_t row = 0; row < rows; ++row) copy(corner + row * step, &values[row * kSide], kSide);
    for (float& value : std::span(values).first(rows * kSide)) value *= factor;
    convert(values.data(), DType::f32, codes.data(), dtype, values.size());
  }

  std::array<uint8_t, kSide * kSide> codes{};
};

Kernel to_fp8_kernel(const ToFp8& op, const Signature& signature, Context& context) {
  const TensorSpec spec = op.source(signature.inputs);
  const Kernel make =
      op.maker ? kernel_table().compile(*op.maker, {signature.inputs, {spec}, {false}}, context) : nullptr;
  return [op, make, rows = spec.rows(), columns = spec.columns(),
          threads = context.threads](const KernelArgs& args) {
    constexpr int64_t kSide = Fp8Square::kSide;
    Scratch scratch(args.workspace);
    auto* of_threads = scratch.take<uint16_t>(threads);
    const auto* x = args.in<uint16_t>(0);
    if (make) {
      const std::array<void*, 1> made{scratch.take<uint16_t>(rows * columns)};
      make({args.inputs, made, {}});
      x = static_cast<const uint16_t*>(made[0]);
    }
    const float scale = *args.out<float>(0) =
        fp8_scale(largest_bf16(threads, x, rows * columns, of_threads), op.dtype);
    auto* by_rows = op.by_rows ? args.out<uint8_t>(1) : nullptr;
    auto* transposed = op.transposed ? args.out<uint8_t>(args.outputs.size() - 1) : nullptr;
    const int64_t padded = round_up(rows, kSide);
    in_parallel(threads, padded / kSide, kSide * columns, [&](Share bands) {
      for (int64_t top = bands.begin * kSide; top < bands.end * kSide; top += kSide) {
        const int64_t height = std::min(kSide, rows - top);
        for (int64_t left = 0; left < columns; left += kSide) {
          const Fp8Square square({x + top * columns + left, DType::bf16}, height, columns, 1 / scale,
                                 op.dtype);
          for (int64_t row = 0; by_rows != nullptr && row < height; ++row)
            std::copy_n(&square.codes[row * kSide], kSide, by_rows + (top + row) * columns + left);
          for (int64_t i = 0; transposed != nullptr && i < kSide * kSide; ++i)
            transposed[(left + i / kSide) * padded + top + i % kSide] =
                square.codes[i % kSide * kSide + i / kSide];
        }
      }
    });
  };
}

// A scale is a power of two, so BF16 holds each number exactly.
void widen_fp8(int threads, const uint8_t* codes, const TensorSpec& spec, float scale, uint16_t* to) {
  std::array<uint8_t, 256> all{};
  std::array<float, 256> values{};
  std::array<uint16_t, 256> table{};
  std::iota(all.begin(), all.end(), 0);
  convert(all.data(), spec.dtype, values.data(), DType::f32, all.size());
  for (float& value : values) value *= scale;
  round_to(values.data(), table.data(), DType::bf16, std::ssize(values));
  in_parallel(threads, spec.elements(), 1, [&](Share share) {
    for (int64_t i = share.begin; i < share.end; ++i) to[i] = table[codes[i]];
  });
}

Kernel scaled_matmul_kernel(const ScaledMatMul& op, const Signature& signature, Context& context) {
  const Signature wide = ScaledMatMul::widened(signature);
  return [signature, threads = context.threads, product = kernel_table().compile(op.plain, wide, context),
          own_bytes =
              op.plain.workspace_bytes(wide, {DeviceKind::cpu, context.threads})](const KernelArgs& args) {
    Scratch scratch(args.workspace);
    std::array<const void*, 3> operands{nullptr, nullptr, args.inputs.back()};
    for (const size_t i : {0, 1}) {
      auto* numbers = scratch.take<uint16_t>(signature.inputs[i].elements());
      widen_fp8(threads, args.in<uint8_t>(i), signature.inputs[i], *args.in<float>(i + 2), numbers);
      operands[i] = numbers;
    }
    product(
        {std::span(operands).first(args.inputs.size() - 2), args.outputs, args.workspace.last(own_bytes)});
  };
}

}  // namespace

void add_fp8_kernels(KernelTable<Context>& table) {
  table.add(to_fp8_kernel);
  table.add(scaled_matmul_kernel);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
