#include <cmath>
#include <cstring>

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/ops/matmul/quantized.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/quantize.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE IntVec magnitude_bits(const float* weights) {
  return hn::BitCast(kInts, load(weights)) & splat_int(INT32_MAX);
}

/// A block's first weight of the largest magnitude, or a NaN.
HWY_INLINE float extreme_weight(const float* weights) {
  IntVec largest = splat_int(0);
  for (int64_t i = 0; i < kBlockWeights; i += kLanes) largest = hn::Max(largest, magnitude_bits(weights + i));
  largest = hn::MaxOfLanes(kInts, largest);
  IntVec first = splat_int(kBlockWeights);
  for (int i = 0; i < kBlockWeights; i += kLanes)
    first = hn::Min(first, hn::IfThenElse(magnitude_bits(weights + i) == largest, hn::Iota(kInts, i), first));
  return weights[hn::GetLane(hn::MinOfLanes(kInts, first))];
}

HWY_INLINE IntVec levels_of(Quantization format, const float* weights, float inverse_scale) {
  const Vec almost_half = splat(0x1.fffffep-2F);  // with which truncation gives std::round
  // It is not finite if the scale is not, or is too small to have an inverse. Testing it also keeps the sum
  // from being fused with it, which would break some ties the other way.
  const Vec scaled = load(weights) * splat(inverse_scale);
  const Vec shifted =
      scaled + (format == Quantization::q8_0 ? hn::CopySignToAbs(almost_half, scaled) : splat(8.5F));
  return hn::ConvertTo(kInts, hn::IfThenElseZero(hn::IsFinite(scaled), shifted));
}

HWY_INLINE void store_levels(Quantization format, const float* weights, float inverse_scale, std::byte* to) {
  const auto levels = [&](int64_t first)
                          HWY_ATTR { return levels_of(format, weights + first, inverse_scale); };
  if (format == Quantization::q8_0) {
    const hn::Rebind<int8_t, IntTag> bytes;
    for (int64_t i = 0; i < kBlockWeights; i += kLanes)
      hn::StoreU(hn::DemoteTo(bytes, levels(i)), bytes, reinterpret_cast<int8_t*>(to + i));
    return;
  }
  const hn::Rebind<uint8_t, IntTag> bytes;
  for (int64_t i = 0; i < kBlockWeights / 2; i += kLanes) {
    const IntVec low = hn::Min(levels(i), splat_int(15));
    const IntVec high = hn::Min(levels(i + kBlockWeights / 2), splat_int(15));
    hn::StoreU(hn::DemoteTo(bytes, low | hn::ShiftLeft<4>(high)), bytes, reinterpret_cast<uint8_t*>(to + i));
  }
}

}  // namespace

void quantize_blocks(Quantization format, const float* weights, int64_t count, std::byte* blocks) {
  constexpr int64_t kTogether = 64;
  for (int64_t first = 0; first < count; first += kTogether, weights += kTogether * kBlockWeights) {
    const int64_t some = std::min(kTogether, count - first);
    float scales[kTogether];
    for (int64_t i = 0; i < some; ++i) {
      const float extreme = extreme_weight(weights + i * kBlockWeights);
      scales[i] = format == Quantization::q8_0 ? std::abs(extreme) / 127 : extreme / -8;
    }
    uint16_t rounded[kTogether];
    round_to(scales, rounded, DType::f16, some);
    for (int64_t i = 0; i < some; ++i, blocks += block_bytes(format)) {
      std::memcpy(blocks, &rounded[i], kBlockScaleBytes);
      // The levels follow from the scale before it is rounded.
      store_levels(format, weights + i * kBlockWeights, scales[i] == 0 ? 0 : 1 / scales[i],
                   blocks + kBlockScaleBytes);
    }
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
HWY_EXPORT(quantize_blocks);
}  // namespace lockstep::cpu

void lockstep::quantize(Quantization format, std::span<const float> weights, std::byte* blocks) {
  expect(weights.size() % kBlockWeights == 0, "whole blocks are quantized");
  using namespace cpu;  // in which the macro looks
  HWY_DYNAMIC_DISPATCH(quantize_blocks)(format, weights.data(), std::ssize(weights) / kBlockWeights, blocks);
}
#endif
