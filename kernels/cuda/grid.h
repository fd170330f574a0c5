#pragma once

#include <algorithm>
#include <cstdint>

#include <lockstep/kernels/cuda/reduce.h>

// How threads share out the work, in the ways that several kernels have in common.
namespace lockstep::cuda {

constexpr int kBlockThreads = 256;

/// Whole warps, enough for `wanted` threads but no more than `most`.
inline unsigned block_threads(int64_t wanted, int most = kBlockThreads) {
  return static_cast<unsigned>(std::clamp<int64_t>(round_up(wanted, kWarpSize), kWarpSize, most));
}

/// A thread for each of `count` items, which it finds with thread_index(). The last block has spare ones.
inline Grid one_thread_each(int64_t count) {
  return {narrow<unsigned>(std::max<int64_t>(ceil_div(count, kBlockThreads), 1)), block_threads(count)};
}

__device__ inline int64_t thread_index() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

/// Calls `visit(to_floats(packs[at]))` for every `stride`th `at` from `begin` to `end`, with several loads in
/// flight. A plain loop, even unrolled, waits for each load before it issues the next.
template <int InFlight, class P, class Visit>
__device__ void for_strided(const P* packs, int64_t begin, int64_t end, int64_t stride, Visit visit) {
#pragma unroll 1
  for (int64_t at = begin; at < end; at += InFlight * stride) {
    P loaded[InFlight] = {};
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
      if (at + i * stride < end) loaded[i] = packs[at + i * stride];
    }
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
      if (at + i * stride < end) visit(to_floats(loaded[i]));
    }
  }
}

}  // namespace lockstep::cuda
