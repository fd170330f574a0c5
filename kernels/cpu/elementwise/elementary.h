// Elementary functions for every FP32 argument, within a few units in the last place. Highway's are for a
// limited range, and lose NaNs. Include it after simd.h.

#include <limits>

#include <lockstep/kernels/cpu/simd.h>
// After simd.h.
#include <hwy/contrib/math/math-inl.h>

#if defined(LOCKSTEP_CPU_ELEMENTARY_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_ELEMENTARY_H
#undef LOCKSTEP_CPU_ELEMENTARY_H
#else
#define LOCKSTEP_CPU_ELEMENTARY_H
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE::elementary {

/// e^x is 0 or infinite beyond these limits.
HWY_INLINE Vec within_range_of_exp(Vec x) {
  return hn::Min(hn::Max(x, splat(-110)), splat(100));
}

inline Vec exp(Vec x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(kFloats, within_range_of_exp(x)));
}

inline Vec expm1(Vec x) {
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Expm1(kFloats, within_range_of_exp(x)));
}

inline Vec log(Vec x) {
  using Limits = std::numeric_limits<float>;
  const Vec of_positive = hn::IfThenElse(x == splat(Limits::infinity()), x, hn::Log(kFloats, x));
  const Vec of_others = hn::IfThenElse(x == splat(0), splat(-Limits::infinity()), splat(Limits::quiet_NaN()));
  return hn::IfThenElse(splat(0) < x, of_positive, of_others);
}

inline Vec softplus(Vec x) {
  return hn::IfThenZeroElse(x < splat(0), x) + hn::Log1p(kFloats, exp(hn::Neg(hn::Abs(x))));
}

inline Vec sigmoid(Vec x) {
  const Vec tail = exp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), tail, splat(1)) / (splat(1) + tail);
}

inline Vec tanh(Vec x) {
  const Vec less_one = expm1(splat(-2) * hn::Abs(x));
  return hn::CopySign(less_one / (less_one + splat(2)), x);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE::elementary
HWY_AFTER_NAMESPACE();

#endif
