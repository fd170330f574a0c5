#pragma once

// The instructions of sm_80 that tensor-core kernels are made of. nvcc gets CuTe's wrappers, and the host
// compiler gets the emulator's twins.

#include <cstdint>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#ifdef __CUDACC__
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm80.hpp>
#endif

namespace lockstep::cuda {

/// Eight 16-bit elements in pairs: a row of an 8 x 8 matrix in memory, or a lane's share of four matrices.
struct alignas(16) Chunk {
  static constexpr int kElements = 8;

  uint32_t pairs[4];
};

/// ldmatrix. Lanes 8i to 8i + 7 name the rows of matrix i in shared memory. Lane l gets, in `pairs[i]`,
/// columns 2 (l % 4) and the next of row l / 4 of that matrix, or of its transpose.
template <bool Transposed>
__device__ Chunk load_matrices(const Chunk* row);

/// mma.sync: c += a · bᵀ, for a of 16 x 16 and b of 8 x 16 elements of T. All are in 8 x 8 matrices as
/// load_matrices gives them, and `a` has its left half first. `upper` and `lower` are two columns each of c.
template <class T>
__device__ void multiply_add(float* upper, float* lower, const Chunk& a, uint32_t b_left, uint32_t b_right);

/// cp.async: starts to copy 4 or 16 bytes from global to shared memory, or zeros unless `exists`.
template <class T>
__device__ void copy_async(T* to, const T* from, bool exists);

/// Waits for this thread's copies. Other threads see them after a barrier.
__device__ inline void wait_for_copies();

/// Marks a plain access to shared memory by a whole warp, so that the emulator counts its bank conflicts.
template <class T>
__device__ T& in_shared(T& value);

/// One instruction, where exp2f takes four to keep results below 2^-126.
__device__ inline float fast_exp2(float value);

#ifdef __CUDACC__

template <bool Transposed>
__device__ Chunk load_matrices(const Chunk* row) {
  using Load = std::conditional_t<Transposed, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
  Chunk own;
  Load::copy(*reinterpret_cast<const cute::uint128_t*>(row), own.pairs[0], own.pairs[1], own.pairs[2],
             own.pairs[3]);
  return own;
}

template <class T>
__device__ void multiply_add(float* upper, float* lower, const Chunk& a, uint32_t b_left, uint32_t b_right) {
  using Mma = std::conditional_t<std::is_same_v<T, __half>, cute::SM80_16x8x16_F32F16F16F32_TN,
                                 cute::SM80_16x8x16_F32BF16BF16F32_TN>;
  Mma::fma(upper[0], upper[1], lower[0], lower[1], a.pairs[0], a.pairs[1], a.pairs[2], a.pairs[3], b_left,
           b_right, upper[0], upper[1], lower[0], lower[1]);
}

template <class T>
__device__ void copy_async(T* to, const T* from, bool exists) {
  if constexpr (sizeof(T) == sizeof(Chunk)) {
    cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<T>::copy(*from, *to, exists);
  } else {
    cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<T>::copy(*from, *to, exists);
  }
}

__device__ inline void wait_for_copies() {
  cute::cp_async_wait<0>();
}

template <class T>
__device__ T& in_shared(T& value) {
  return value;
}

__device__ inline float fast_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

#endif

}  // namespace lockstep::cuda
