#include <cstring>

#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/simd.cpp"
#include <lockstep/kernels/cpu/simd.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

// Highway's own conversions, where they are emulated, lose fp16's infinities.
constexpr int32_t kHalfNan = 0x7FFF;
constexpr int32_t kF16Infinity = 0x7C00;
constexpr int32_t kExponentGap = (127 - 15) << 23;  // between the biases of fp32 and fp16

HWY_INLINE Vec from_f16(IntVec half) {
  const IntVec magnitude = half & splat_int(0x7FFF);
  const IntVec gap = hn::IfThenElse(magnitude < splat_int(kF16Infinity), splat_int(kExponentGap),
                                    splat_int(2 * kExponentGap));
  const IntVec normal = hn::ShiftLeft<13>(magnitude) + gap;
  const IntVec denormal = hn::BitCast(kInts, hn::ConvertTo(kFloats, magnitude) * splat(0x1p-24F));
  const IntVec sign = hn::ShiftLeft<16>(half ^ magnitude);
  return hn::BitCast(kFloats, sign | hn::IfThenElse(magnitude < splat_int(0x400), denormal, normal));
}

/// Drops the low `kBits` bits, rounding to nearest even.
template <int kBits>
HWY_INLINE IntVec round_off(IntVec bits) {
  const IntVec odd = hn::ShiftRight<kBits>(bits) & splat_int(1);
  return hn::ShiftRight<kBits>(bits + splat_int((1 << (kBits - 1)) - 1) + odd);
}

HWY_INLINE IntVec f16_magnitude(Vec magnitude) {
  const IntVec bits = hn::BitCast(kInts, magnitude);
  const IntVec normal = hn::Min(round_off<13>(bits - splat_int(kExponentGap)), splat_int(kF16Infinity));
  // The last place of 0.5 is worth the smallest fp16, so the addition does the rounding.
  const IntVec denormal = hn::BitCast(kInts, magnitude + splat(0.5F)) - hn::BitCast(kInts, splat(0.5F));
  return hn::IfThenElse(bits < hn::BitCast(kInts, splat(0x1p-14F)), denormal, normal);
}

/// Whether it is BF16 or FP16, and not FP32. A new type also needs its size in View::operator+.
HWY_INLINE bool is_half(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return false;
    case DType::bf16:
    case DType::f16:
      return true;
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("a CPU kernel", dtype);
}

HWY_INLINE void widen_vector(const uint16_t* from, DType dtype, float* to) {
  store(to,
        dtype == DType::bf16 ? load_bf16(from) : from_f16(hn::PromoteTo(kInts, hn::LoadU(kHalves, from))));
}

HWY_INLINE void round_vector(const float* from, uint16_t* to, DType dtype) {
  const Vec values = load(from);
  if (dtype == DType::bf16) return store_bf16(to, values);
  const IntVec rounded = f16_magnitude(hn::Abs(values));
  const IntVec sign = hn::ShiftRight<16>(hn::BitCast(kInts, values)) & splat_int(0x8000);
  const auto is_nan = hn::RebindMask(kInts, hn::IsNaN(values));
  hn::StoreU(hn::DemoteTo(kHalves, hn::IfThenElse(is_nan, splat_int(kHalfNan), sign | rounded)), kHalves, to);
}

}  // namespace

void widen(const void* from, DType dtype, float* to, int64_t count) {
  if (!is_half(dtype)) {
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  const auto* halves = static_cast<const uint16_t*>(from);
  const int64_t whole = count / kLanes * kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) widen_vector(halves + i, dtype, to + i);
  if (whole == count) return;
  uint16_t rest[kLanes] = {};
  float widened[kLanes];
  std::copy(halves + whole, halves + count, rest);
  widen_vector(rest, dtype, widened);
  std::copy_n(widened, count - whole, to + whole);
}

void round_to(const float* from, void* to, DType dtype, int64_t count) {
  if (!is_half(dtype)) {
    std::memcpy(to, from, count * sizeof(float));
    return;
  }
  auto* halves = static_cast<uint16_t*>(to);
  const int64_t whole = count / kLanes * kLanes;
  for (int64_t i = 0; i < whole; i += kLanes) round_vector(from + i, halves + i, dtype);
  if (whole == count) return;
  float rest[kLanes] = {};
  uint16_t rounded[kLanes];
  std::copy(from + whole, from + count, rest);
  round_vector(rest, rounded, dtype);
  std::copy_n(rounded, count - whole, halves + whole);
}

Vec widen_lanes(const void* from, DType dtype, int64_t count) {
  float widened[kLanes] = {};
  widen(from, dtype, widened, count);
  return load(widened);
}

void round_lanes(Vec values, void* to, DType dtype, int64_t count) {
  float unrounded[kLanes];
  store(unrounded, values);
  round_to(unrounded, to, dtype, count);
}

void copy(Input from, Output to, int64_t count) {
  if (from.dtype() == to.dtype()) {
    std::memcpy(to.data(), from.data(), count * size_of(to.dtype()));
  } else if (to.dtype() == DType::f32) {
    widen(from.data(), from.dtype(), static_cast<float*>(to.data()), count);
  } else if (from.dtype() == DType::f32) {
    round_to(static_cast<const float*>(from.data()), to.data(), to.dtype(), count);
  } else {
    for (const Lanes at : vectors(count)) to.set(at, from[at]);
  }
}

void add(Input a, Input b, Output sum, int64_t count) {
  for (const Lanes at : vectors(count)) sum.set(at, a[at] + b[at]);
}

void clear(Output to, int64_t count) {
  std::memset(to.data(), 0, count * size_of(to.dtype()));
}

void sum_parts(int threads, const float* parts, int64_t rows, int64_t columns, float* total,
               bool accumulates) {
  in_parallel(threads, columns, rows, [=](Share share) HWY_ATTR {
    for (const Lanes at : vectors(share.begin, share.end)) {
      Vec sum = splat(0);
      for (int64_t row = 0; row < rows; ++row) sum += Input(parts + row * columns)[at];
      Output(total).set(at, accumulates ? sum + Input(total)[at] : sum);
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
