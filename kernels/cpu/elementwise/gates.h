// What activations of the form x · gate(x) are made of. Include it after simd.h.

#include <lockstep/kernels/cpu/simd.h>

#if defined(LOCKSTEP_CPU_GATES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_GATES_H
#undef LOCKSTEP_CPU_GATES_H
#else
#define LOCKSTEP_CPU_GATES_H
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// A function and its derivative at one point. The compiler drops the half that a caller ignores.
struct Point {
  Vec value;
  Vec slope;
};

HWY_INLINE Point sigmoid(Vec x) {
  const Vec tail = exp(hn::Neg(hn::Abs(x)));
  const Vec upper = splat(1) / (splat(1) + tail);
  const Vec lower = tail * upper;
  return {hn::IfThenElse(x < splat(0), lower, upper), lower * upper};
}

/// x · gate(x), given the gate at x.
HWY_INLINE Point gated(Vec x, const Point& gate) {
  return {x * gate.value, hn::MulAdd(x, gate.slope, gate.value)};
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
