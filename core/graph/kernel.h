#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>

namespace lockstep {

enum class DeviceKind { cpu, cuda };

/// What planning must know about a device. Needs no device to be present.
struct Target {
  DeviceKind kind = DeviceKind::cpu;
  int threads = 1;              ///< CPU kernels run on this many.
  int compute_capability = 90;  ///< A GPU's: 90 for sm_90.
};

/// The device that a kernel is being made for.
struct KernelContext {
  Target target;
  void* stream = nullptr;  ///< On a GPU, the `cudaStream_t` to launch on.
};

/// Everything about one use of an op that is fixed before it runs.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<bool> accumulates;  ///< For each output: the kernel adds to what is there.
};

/// The memory of one kernel call, on its device. An operand can be a part of a buffer, so a kernel checks an
/// address before it relies on more than its element's alignment. The workspace is aligned to 256 bytes.
struct KernelArgs {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::span<std::byte> workspace;

  template <class T>
  const T* in(size_t index) const {
    return static_cast<const T*>(inputs[index]);
  }

  template <class T>
  T* out(size_t index) const {
    return static_cast<T*>(outputs[index]);
  }
};

/// An op prepared for one signature. On a CPU, calling it does the work. On a GPU it queues the work on the
/// stream: it allocates no memory and never waits for the device, so that a CUDA graph can capture it.
using Kernel = std::function<void(const KernelArgs&)>;

}  // namespace lockstep
