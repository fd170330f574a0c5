#pragma once

#include <cmath>
#include <limits>

#include <lockstep/kernels/cuda/elements.h>
#include <lockstep/kernels/ops/shape/walk.h>

// Arrays whose type is a branch that a whole grid takes alike, not a template argument. The general ops have
// so many combinations of types that a kernel for each would take minutes to compile.
namespace lockstep::cuda {

/// A thread's worth of neighbouring elements: one 16-byte access of a 16-bit type, or two of FP32.
constexpr int kOctet = 8;
using Octet = Pack<float, kOctet>;

__device__ inline Octet octet_of(float value) {
  return {{value, value, value, value, value, value, value, value}};
}

/// AnyArray tells types apart by chains of `if`, since nvcc copies loads and stores into a switch's branches.
/// This switch stops the build when a new type has yet to join those chains.
__device__ constexpr int64_t any_array_bytes(DType dtype) {
  switch (dtype) {
    case DType::f32:
    case DType::bf16:
    case DType::f16:
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  return dtype == DType::bf16 || dtype == DType::f16 ? 2 : 4;
}

template <class Void>
struct AnyArray {
  template <class T>
  __host__ __device__ auto* as() const {
    return static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(data);
  }

  __device__ AnyArray operator+(int64_t elements) const {
    return {as<char>() + elements * any_array_bytes(dtype), dtype};
  }

  /// It may be int32.
  __device__ float operator[](int64_t index) const {
    if (dtype == DType::f32) return as<float>()[index];
    if (dtype == DType::i32) return static_cast<float>(as<int32_t>()[index]);
    return dtype == DType::bf16 ? to_float(as<__nv_bfloat16>()[index]) : to_float(as<__half>()[index]);
  }

  __device__ void set(int64_t index, float value) const {
    if (dtype == DType::f32) as<float>()[index] = value;
    if (dtype == DType::bf16) as<__nv_bfloat16>()[index] = from_float<__nv_bfloat16>(value);
    if (dtype == DType::f16) as<__half>()[index] = from_float<__half>(value);
  }

  /// The first elements, with `filler` in the place of those past the `remaining` that there are.
  __device__ Octet octet(int64_t remaining, float filler = 0) const {
    if (is_packed(remaining)) {
      if (dtype == DType::f32) return *as<Octet>();
      return dtype == DType::bf16 ? to_floats(*as<Pack<__nv_bfloat16>>()) : to_floats(*as<Pack<__half>>());
    }
    Octet values;
#pragma unroll
    for (int i = 0; i < kOctet; ++i) values[i] = i < remaining ? (*this)[i] : filler;
    return values;
  }

  /// The same for the elements that the walk visits from `first` on.
  __device__ Octet octet(const Walk& walk, int64_t first, int64_t remaining, float filler = 0) const {
    if (remaining >= kOctet && walk.step() <= 1 && walk.rest_of_run(first) >= kOctet) {
      const AnyArray run = *this + walk.offset(first);
      return walk.step() == 0 ? octet_of(run[0]) : run.octet(kOctet);
    }
    // One copy of the divisions in `offset`, and registers instead of an indexed array.
    Octet values = octet_of(filler);
#pragma unroll 1
    for (int next = 0; next < kOctet && next < remaining; ++next) {
      const float value = (*this)[walk.offset(first + next)];
#pragma unroll
      for (int i = 0; i < kOctet; ++i) values[i] = i == next ? value : values[i];
    }
    return values;
  }

  __device__ void set_octet(Octet values, int64_t remaining) const {
    if (is_packed(remaining)) {
      if (dtype == DType::f32) *as<Octet>() = values;
      if (dtype == DType::bf16) *as<Pack<__nv_bfloat16>>() = from_floats<Pack<__nv_bfloat16>>(values);
      if (dtype == DType::f16) *as<Pack<__half>>() = from_floats<Pack<__half>>(values);
      return;
    }
#pragma unroll
    for (int i = 0; i < kOctet; ++i) {
      if (i < remaining) set(i, values[i]);
    }
  }

  __device__ bool is_packed(int64_t remaining) const {
    return remaining >= kOctet && dtype != DType::i32 && reinterpret_cast<uintptr_t>(data) % kPackBytes == 0;
  }

  Void* data;
  DType dtype;
};

using AnyInput = AnyArray<const void>;
using AnyOutput = AnyArray<void>;

/// Calls `visit(first)` for each octet of `begin` to `end` that falls to this thread of the block.
template <class Visit>
__device__ void for_own_octets(int64_t begin, int64_t end, Visit visit) {
  for (int64_t first = begin + int64_t{threadIdx.x} * kOctet; first < end;
       first += int64_t{blockDim.x} * kOctet) {
    visit(first);
  }
}

/// Unlike Max, it keeps a NaN and -infinity.
struct Largest {
  static constexpr float kIdentity = -std::numeric_limits<float>::infinity();
  __device__ float operator()(float a, float b) const { return a > b || std::isnan(a) ? a : b; }
};

}  // namespace lockstep::cuda
