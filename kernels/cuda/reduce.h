#pragma once

#include <cfloat>

#include <lockstep/kernels/cuda/elements.h>

// Reductions in a fixed order. Every thread of the warp or block must take part, and all get the same bits.
namespace lockstep::cuda {

constexpr int kWarpSize = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFF;

struct Sum {
  static constexpr float kIdentity = 0;
  __device__ float operator()(float a, float b) const { return a + b; }
};

/// Passes over NaN.
struct Max {
  static constexpr float kIdentity = -FLT_MAX;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// Reduces within each aligned group of `Lanes` lanes.
template <class Combine, int Lanes = kWarpSize>
__device__ float warp_reduce(float value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value = Combine()(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// The shared memory that a kernel is launched with to use block_reduce on up to two values at a time.
constexpr size_t kBlockReduceBytes = sizeof(float) * 2 * kWarpSize;

/// Reduces each of the values over a one-dimensional block of whole warps.
template <class Combine, int Size>
__device__ Pack<float, Size> block_reduce(Pack<float, Size> values) {
  static_assert(sizeof(values) * kWarpSize <= kBlockReduceBytes);
#pragma unroll
  for (int i = 0; i < Size; ++i) values[i] = warp_reduce<Combine>(values[i]);
  if (blockDim.x == kWarpSize) return values;

  auto* of_warp = shared_memory<Pack<float, Size>>();
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) of_warp[threadIdx.x / kWarpSize] = values;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Size; ++i) {
    values[i] = warp_reduce<Combine>(lane < blockDim.x / kWarpSize ? of_warp[lane][i] : Combine::kIdentity);
  }
  __syncthreads();  // before the next reduction overwrites what a slower warp has yet to read
  return values;
}

template <class Combine>
__device__ float block_reduce(float value) {
  return block_reduce<Combine>(Pack<float, 1>{{value}})[0];
}

}  // namespace lockstep::cuda
