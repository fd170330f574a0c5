#pragma once

// All that differs between nvcc and the host compiler, which builds the same kernels for the tests.

#include <array>
#include <cstddef>
#include <type_traits>

#include <cuda_runtime.h>

#include <lockstep/kernels/cuda/context.h>

namespace lockstep::cuda {

struct Grid {
  dim3 blocks;
  dim3 threads;             ///< In one block.
  size_t shared_bytes = 0;  ///< For one block: see shared_memory().
};

/// The block's shared memory: `Grid::shared_bytes` long, 16-byte aligned and uninitialised. Kernels declare
/// no `__shared__` variables of their own.
template <class T>
__device__ T* shared_memory();

namespace detail {

template <class... Parameters>
cudaError_t start_kernel(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
                         Parameters... arguments);

/// A kernel gets more than 48 KiB only by asking. The limit is never lowered, because a captured graph may
/// hold a larger launch of the same kernel.
inline void allow_shared_bytes(const void* kernel, size_t bytes) {
  constexpr size_t kAllowedByDefault = size_t{48} << 10;
  if (bytes <= kAllowedByDefault) return;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
  if (bytes <= static_cast<size_t>(attributes.maxDynamicSharedSizeBytes)) return;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
        "cudaFuncSetAttribute");
}

}  // namespace detail

/// Queues a `__global__` function on the stream, which may be capturing. The grid must not be empty.
template <class... Parameters>
void launch(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  detail::allow_shared_bytes(reinterpret_cast<const void*>(kernel), grid.shared_bytes);
  check(detail::start_kernel<Parameters...>(kernel, grid, stream, arguments...), "a kernel launch");
}

#ifdef __CUDACC__

template <class T>
__device__ T* shared_memory() {
  extern __shared__ __align__(16) unsigned char block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

template <class... Parameters>
cudaError_t detail::start_kernel(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
                                 Parameters... arguments) {
  std::array<void*, sizeof...(Parameters)> addresses{&arguments...};
  return cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid.blocks, grid.threads, addresses.data(),
                          grid.shared_bytes, stream);
}

#endif

}  // namespace lockstep::cuda
