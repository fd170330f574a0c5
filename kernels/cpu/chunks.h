// The general ops work on chunks of FP32 that fit the first-level cache, whatever their operands' types and
// strides. Include it after simd.h.

#include <lockstep/kernels/cpu/simd.h>
#include <lockstep/kernels/ops/shape/walk.h>

#if defined(LOCKSTEP_CPU_CHUNKS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef LOCKSTEP_CPU_CHUNKS_H
#undef LOCKSTEP_CPU_CHUNKS_H
#else
#define LOCKSTEP_CPU_CHUNKS_H
#endif

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr int64_t kChunk = 512;

/// Like `widen`, for int32 too.
inline void read_floats(Input from, float* to, int64_t count) {
  if (is_floating(from.dtype())) return widen(from.data(), from.dtype(), to, count);
  const auto* integers = static_cast<const int32_t*>(from.data());
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(integers[i]);
}

/// The `count` elements of x that the walk visits from `first` on: x's own memory if that will do, and
/// otherwise `buffer`.
inline const float* read_chunk(Input x, const Walk& walk, int64_t first, int64_t count, float* buffer) {
  for (int64_t done = 0; done < count;) {
    const Input from = x + walk.offset(first + done);
    const int64_t length = std::min(count - done, walk.rest_of_run(first + done));
    float* to = buffer + done;
    if (walk.step() == 1) {
      if (length == count && x.dtype() == DType::f32) return static_cast<const float*>(from.data());
      read_floats(from, to, length);
    } else if (walk.step() == 0) {
      read_floats(from, to, 1);
      std::fill_n(to + 1, length - 1, float{*to});
    } else if (x.dtype() == DType::f32) {
      for (int64_t i = 0; i < length; ++i) to[i] = static_cast<const float*>(from.data())[i * walk.step()];
    } else {
      for (int64_t i = 0; i < length; ++i) read_floats(from + i * walk.step(), to + i, 1);
    }
    done += length;
  }
  return buffer;
}

/// The larger of each pair, or a NaN if either is one.
HWY_INLINE Vec larger(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(b < a, hn::IsNaN(a)), a, b);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
