#include <chrono>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/matmul/peak.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

// Enough independent sums to hide the latency of a multiply-add on two units.
double peak_flops_of_thread() {
  constexpr int kSums = 12;
  constexpr int kRounds = 20000;
  // A core that was idle takes a few milliseconds to reach its speed.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
  volatile float opaque = 0.5F;
  double best = 0;
  while (best == 0 || std::chrono::steady_clock::now() < end) {
    const auto start = std::chrono::steady_clock::now();
    const Vec half = splat(opaque);
    Vec sums[kSums];
    for (Vec& sum : sums) sum = splat(opaque);
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll kSums
      for (Vec& sum : sums) sum = hn::MulAdd(sum, half, half);
    }
    for (const Vec& sum : sums) opaque = sum_of_lanes(sum) / (2 * kLanes);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2.0 * kLanes * kSums * kRounds / time.count());
  }
  return best;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(peak_flops_of_thread);

double measure_peak_flops() {
  return HWY_DYNAMIC_DISPATCH(peak_flops_of_thread)();
}

}  // namespace lockstep::cpu
#endif
