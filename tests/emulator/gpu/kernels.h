#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include <cuda_runtime_api.h>

namespace lockstep::emulator {

struct Launch {
  const void* kernel;
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes;
  std::span<const void* const> pointers;  ///< Each argument if it is a pointer, and otherwise null.
  std::function<void()> body;             ///< Calls the kernel with copies of its arguments.
};

/// Checks the launch as the driver would, and queues it.
cudaError_t launch_kernel(Launch launch, cudaStream_t stream);

}  // namespace lockstep::emulator
