#pragma once

// Included ahead of every .cu file that the host compiler builds. It supplies what nvcc would.

#include <array>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <lockstep/kernels/cuda/launch.h>

#include "emulator/gpu/kernels.h"
#include "emulator/intrinsics.h"
#include "emulator/tensor_core.h"

#define __launch_bounds__(...)

// The toolkit's headers define it as nothing, which would give each thread a copy of its own.
#undef __shared__
#define __shared__ static_assert(false, "use shared_memory<T>()");

namespace lockstep::cuda {

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::block_memory());
}

namespace detail {

template <class Argument>
const void* pointer_in(const Argument& argument) {
  if constexpr (std::is_pointer_v<Argument>) return argument;
  return nullptr;
}

template <class... Parameters>
cudaError_t start_kernel(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
                         Parameters... arguments) {
  const std::array<const void*, sizeof...(Parameters)> pointers{pointer_in(arguments)...};
  return emulator::launch_kernel({reinterpret_cast<const void*>(kernel), grid.blocks, grid.threads,
                                  grid.shared_bytes, pointers, [=] { kernel(arguments...); }},
                                 stream);
}

}  // namespace detail
}  // namespace lockstep::cuda
