#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <lockstep/core/base/dtype.h>
#include <lockstep/core/base/error.h>
#include <lockstep/kernels/cuda/launch.h>

// How kernels read and write floating-point tensors: in packs of 16 bytes, with all arithmetic in FP32.
namespace lockstep::cuda {

/// Calls `function(T{})`, where T is the element type that `dtype` names, or does nothing if that is not
/// floating-point. Kernels that branch on a type use this.
template <class Function>
__device__ void branch_on_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::f32:
      return function(float{});
    case DType::bf16:
      return function(__nv_bfloat16{});
    case DType::f16:
      return function(__half{});
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
}

/// The same on the host, to choose a kernel. It refuses any other type.
template <class Function>
void with_element_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::f32:
      return function(float{});
    case DType::bf16:
      return function(__nv_bfloat16{});
    case DType::f16:
      return function(__half{});
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("a GPU kernel", dtype);
}

__device__ inline float to_float(float value) {
  return value;
}

__device__ inline float to_float(__nv_bfloat16 value) {
  return __bfloat162float(value);
}

__device__ inline float to_float(__half value) {
  return __half2float(value);
}

/// Rounds to nearest even.
template <class T>
__device__ T from_float(float value) {
  return T(value);
}

constexpr size_t kPackBytes = 16;

/// `Size` neighbouring elements, which move to and from memory together.
template <class T, int Size = kPackBytes / sizeof(T)>
struct alignas(Size * sizeof(T) < kPackBytes ? Size * sizeof(T) : kPackBytes) Pack {
  using Element = T;
  static constexpr int kSize = Size;

  /// 16-bit elements stay in pairs. Otherwise the compiler gives each a register as soon as it is loaded,
  /// and so waits for one load before it issues the next.
  static constexpr bool kPaired = sizeof(T) == 2 && Size > 1;

  __device__ T& operator[](int i)
    requires(!kPaired)
  {
    return words[i];
  }
  __device__ T operator[](int i) const
    requires(!kPaired)
  {
    return words[i];
  }

  std::conditional_t<kPaired, uint32_t, T> words[kPaired ? Size / 2 : Size];
};

/// The elements of a pack P as FP32.
template <class P>
using Floats = Pack<float, P::kSize>;

template <int Size>
__device__ Pack<float, Size> operator+(Pack<float, Size> a, Pack<float, Size> b) {
#pragma unroll
  for (int i = 0; i < Size; ++i) a[i] += b[i];
  return a;
}

template <class P>
__device__ Floats<P> to_floats(P pack) {
  using T = typename P::Element;
  Floats<P> values;
#pragma unroll
  for (int i = 0; i < P::kSize; ++i) {
    if constexpr (P::kPaired) {
      const auto bits = static_cast<uint16_t>(pack.words[i / 2] >> (i % 2 * 16));
      using Raw = std::conditional_t<std::is_same_v<T, __half>, __half_raw, __nv_bfloat16_raw>;
      values[i] = to_float(T(Raw{bits}));
    } else {
      values[i] = to_float(pack[i]);
    }
  }
  return values;
}

template <class P>
__device__ P from_floats(Floats<P> values) {
  using T = typename P::Element;
  P pack;
#pragma unroll
  for (int i = 0; i < P::kSize; i += P::kPaired ? 2 : 1) {
    if constexpr (!P::kPaired) {
      pack[i] = from_float<T>(values[i]);
    } else if constexpr (std::is_same_v<T, __half>) {
      const __half2_raw pair = __floats2half2_rn(values[i], values[i + 1]);
      memcpy(&pack.words[i / 2], &pair, sizeof(pair));
    } else {
      const __nv_bfloat162_raw pair = __floats2bfloat162_rn(values[i], values[i + 1]);
      memcpy(&pack.words[i / 2], &pair, sizeof(pair));
    }
  }
  return pack;
}

using Addresses = std::initializer_list<const void*>;

/// Calls `function(P{})`. P is a full pack of T if runs of `width` elements that start at each of these
/// addresses divide into aligned packs, and otherwise a pack of one element. Null counts as aligned.
template <class T, class Function>
void with_pack_type(int64_t width, Addresses addresses, Function function) {
  bool aligned = width % Pack<T>::kSize == 0;
  for (const void* address : addresses) aligned &= reinterpret_cast<uintptr_t>(address) % kPackBytes == 0;
  aligned ? function(Pack<T>{}) : function(Pack<T, 1>{});
}

template <class Function>
void with_pack_type(DType dtype, int64_t width, Addresses addresses, Function function) {
  with_element_type(dtype, [&]<class T>(T) { with_pack_type<T>(width, addresses, function); });
}

}  // namespace lockstep::cuda
