// Vector code for the CPU kernels. A source file that defines HWY_TARGET_INCLUDE as its own name and then
// includes this is compiled once for each instruction set, into lockstep::cpu::HWY_NAMESPACE. kernels.cpp
// picks the best one that the processor has.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <lockstep/kernels/cpu/kernels.h>
#include <lockstep/kernels/cpu/parallel.h>

// Each target costs build time, and these kernels need vectors whose size the compiler knows.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// An include guard that opens again for each target.
#if defined(LOCKSTEP_CPU_SIMD_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_SIMD_H
#undef LOCKSTEP_CPU_SIMD_H
#else
#define LOCKSTEP_CPU_SIMD_H
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Vec = hn::Vec<FloatTag>;
using IntVec = hn::Vec<IntTag>;
constexpr FloatTag kFloats;
constexpr IntTag kInts;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vec splat(float value) {
  return hn::Set(kFloats, value);
}

HWY_INLINE IntVec splat_int(int32_t value) {
  return hn::Set(kInts, value);
}

HWY_INLINE Vec load(const float* from) {
  return hn::LoadU(kFloats, from);
}

HWY_INLINE void store(float* to, Vec values) {
  hn::StoreU(values, kFloats, to);
}

HWY_INLINE float sum_of_lanes(Vec values) {
  return hn::GetLane(hn::SumOfLanes(kFloats, values));
}

/// The polynomial with these coefficients, lowest power first.
template <class... Higher>
HWY_INLINE Vec polynomial(Vec x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
  }
}

/// e^x for the terms of a softmax or a sigmoid. Below e^-60 it is zero, so that tails do not turn into slow
/// denormals in later products. Unlike Highway's Exp, it keeps a NaN and overflows to infinity.
HWY_INLINE Vec exp(Vec x) {
  // x = n ln 2 + r. Adding 1.5 · 2^23 rounds to an integer and leaves n's biased exponent in the low bits.
  const Vec rounder = splat(0x1.8p23F + 127);
  const Vec shifted = hn::MulAdd(hn::Min(x, splat(88.8F)), splat(1.44269504F), rounder);
  const Vec n = shifted - rounder;
  const Vec r = hn::NegMulAdd(n, splat(-2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  const Vec two_to_n = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, shifted)));
  // A minimax fit for |r| <= ln(2) / 2, closer than FP32 can tell.
  const Vec e_to_r =
      polynomial(r, 1.0F, 1.0F, 0.499999934F, 0.166665205F, 0.0416683899F, 0.00836873577F, 0.00138145577F);
  return hn::IfThenZeroElse(x < splat(-60), e_to_r * two_to_n);
}

/// One vector's worth of an array: only the last can have fewer than kLanes elements. It is its own iterator.
struct Lanes {
  bool full() const { return remaining >= kLanes; }
  int64_t count() const { return std::min(remaining, kLanes); }

  /// `values`, with `filler` in the lanes that are past the array's end.
  HWY_INLINE Vec padded(Vec values, float filler) const {
    return HWY_LIKELY(full()) ? values
                              : hn::IfThenElse(hn::FirstN(kFloats, remaining), values, splat(filler));
  }

  Lanes begin() const { return *this; }
  std::nullptr_t end() const { return nullptr; }
  Lanes operator*() const { return *this; }
  bool operator!=(std::nullptr_t) const { return remaining > 0; }
  void operator++() { *this = {index + kLanes, remaining - kLanes}; }

  int64_t index;
  int64_t remaining;
};

/// For `for (const Lanes at : vectors(count))`.
inline Lanes vectors(int64_t count) {
  return {0, count};
}

inline Lanes vectors(int64_t begin, int64_t end) {
  return {begin, end - begin};
}

/// The nearest BF16 number, with ties to even. Any NaN becomes the one that `lockstep::convert` gives.
HWY_INLINE Vec nearest_bf16(Vec values) {
  const hn::RebindToUnsigned<FloatTag> words;
  const auto bits = hn::BitCast(words, values);
  const auto rounded = bits + hn::Set(words, 0x7FFF) + (hn::ShiftRight<16>(bits) & hn::Set(words, 1));
  const Vec nan = hn::BitCast(kFloats, splat_int(0x7FFF0000));
  return hn::IfThenElse(hn::IsNaN(values), nan, hn::BitCast(kFloats, rounded & hn::Set(words, 0xFFFF0000)));
}

// Highway's own conversions truncate to bf16.
constexpr hn::Rebind<uint16_t, FloatTag> kHalves;

HWY_INLINE Vec load_bf16(const uint16_t* from) {
  return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kInts, hn::LoadU(kHalves, from))));
}

HWY_INLINE void store_bf16(uint16_t* to, Vec values) {
  const hn::Rebind<int16_t, FloatTag> halves;
  const IntVec bits = hn::ShiftRight<16>(hn::BitCast(kInts, nearest_bf16(values)));
  hn::StoreU(hn::BitCast(kHalves, hn::DemoteTo(halves, bits)), kHalves, to);
}

/// Convert to and from FP32 as `lockstep::convert` does: to nearest even, keeping infinities and NaNs.
void widen(const void* from, DType dtype, float* to, int64_t count);
void round_to(const float* from, void* to, DType dtype, int64_t count);

/// The same for at most a vector's worth. They are calls so that loops stay small.
Vec widen_lanes(const void* from, DType dtype, int64_t count);
void round_lanes(Vec values, void* to, DType dtype, int64_t count);

/// An array of any floating-point type, seen as FP32: loads widen and stores round. The type is a branch that
/// is always predicted, not a template argument, so that each kernel is compiled once for all types.
template <class Void>
class View {
  using Float = std::conditional_t<std::is_const_v<Void>, const float, float>;
  using Half = std::conditional_t<std::is_const_v<Void>, const uint16_t, uint16_t>;
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;

 public:
  View(Void* data, DType dtype) : data_(data), dtype_(dtype) {}
  View(Float* data) : View(data, DType::f32) {}
  operator View<const void>() const
    requires(!std::is_const_v<Void>)
  {
    return {data_, dtype_};
  }

  Void* data() const { return data_; }
  DType dtype() const { return dtype_; }

  View operator+(int64_t elements) const {
    // With size_of's switch here, GCC splits loops and fuses multiply-adds differently, and results change.
    const size_t size = dtype_ == DType::bf16 || dtype_ == DType::f16 ? 2 : 4;
    return {static_cast<Byte*>(data_) + elements * static_cast<int64_t>(size), dtype_};
  }

  /// Lanes past the array's end are zero.
  HWY_INLINE Vec operator[](Lanes at) const {
    if (HWY_LIKELY(dtype_ == DType::f32 && at.full())) return load(static_cast<Float*>(data_) + at.index);
    if (dtype_ == DType::bf16 && at.full()) return load_bf16(static_cast<Half*>(data_) + at.index);
    return widen_lanes((*this + at.index).data_, dtype_, at.count());
  }

  HWY_INLINE void set(Lanes at, Vec values) const {
    if (HWY_LIKELY(dtype_ == DType::f32 && at.full())) {
      store(static_cast<Float*>(data_) + at.index, values);
    } else if (dtype_ == DType::bf16 && at.full()) {
      store_bf16(static_cast<Half*>(data_) + at.index, values);
    } else {
      round_lanes(values, (*this + at.index).data_, dtype_, at.count());
    }
  }

 private:
  Void* data_;
  DType dtype_;
};

using Input = View<const void>;
using Output = View<void>;

// Loops that several kernels share, on the calling thread.
void copy(Input from, Output to, int64_t count);
void add(Input a, Input b, Output sum, int64_t count);
void clear(Output to, int64_t count);

/// Writes the sum of `parts`' rows, taken in order, to `total`, or adds it if `accumulates`.
void sum_parts(int threads, const float* parts, int64_t rows, int64_t columns, float* total,
               bool accumulates);

/// Elements that may be summed in FP32 lanes before the sum moves to a double.
constexpr int64_t kShortSum = 64 * kLanes;

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
