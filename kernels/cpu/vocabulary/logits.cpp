#include <cmath>

#include <lockstep/kernels/cpu/vocabulary/logits.h>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/vocabulary/logits.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

bool scan_for_finite(const float* logits, int64_t count) {
  IntVec flaws = splat_int(0);
  const IntVec exponent = splat_int(0x7F800000);
  for (const Lanes at : vectors(count))
    flaws |= hn::VecFromMask(kInts, (hn::BitCast(kInts, Input(logits)[at]) & exponent) == exponent);
  return hn::AllTrue(kInts, flaws == splat_int(0));
}

size_t scan_for_largest(const float* logits, int64_t count) {
  Vec largest = splat(-INFINITY);
  for (const Lanes at : vectors(count)) largest = hn::Max(largest, at.padded(Input(logits)[at], -INFINITY));
  largest = hn::MaxOfLanes(kFloats, largest);
  for (const Lanes at : vectors(count)) {
    if (const intptr_t lane = hn::FindFirstTrue(kFloats, Input(logits)[at] == largest); lane >= 0)
      return at.index + lane;
  }
  return 0;
}

double weigh_logits(const float* logits, float largest, float temperature, float* weights, int64_t count) {
  double total = 0;
  for (int64_t first = 0; first < count; first += kShortSum) {
    Vec sum = splat(0);
    for (const Lanes at : vectors(first, std::min(first + kShortSum, count))) {
      const Vec weight = at.padded(exp((Input(logits)[at] - splat(largest)) / splat(temperature)), 0);
      Output(weights).set(at, weight);
      sum += weight;
    }
    total += sum_of_lanes(sum);
  }
  return total;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(scan_for_finite);
HWY_EXPORT(scan_for_largest);
HWY_EXPORT(weigh_logits);

bool are_finite(std::span<const float> logits) {
  return HWY_DYNAMIC_DISPATCH(scan_for_finite)(logits.data(), std::ssize(logits));
}

size_t place_of_largest(std::span<const float> logits) {
  return HWY_DYNAMIC_DISPATCH(scan_for_largest)(logits.data(), std::ssize(logits));
}

double softmax_weights(std::span<const float> logits, float largest, float temperature,
                       std::span<float> weights) {
  return HWY_DYNAMIC_DISPATCH(weigh_logits)(logits.data(), largest, temperature, weights.data(),
                                            std::ssize(logits));
}

}  // namespace lockstep::cpu
#endif
