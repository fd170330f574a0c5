#pragma once

// What tests and stand-ins for other libraries see of the emulated GPU. README.md describes it.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include <cuda_runtime_api.h>

namespace lockstep::emulator {

/// Queues `work` as a library's kernel would be: it runs when something waits for the stream, or at every
/// launch of the graph if the stream is capturing. So it must hold its arguments by value. It may read and
/// write device memory directly, and must neither throw nor call CUDA.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);

/// Whether the bytes lie within one live allocation made by cudaMalloc.
bool is_device_memory(const void* start, size_t bytes);

/// Planted faults. A number counts from 1, and 0 means never.
struct Faults {
  int64_t illegal_address = 0;        ///< The kernel that faults when it runs.
  int64_t nccl_error = 0;             ///< The collective that meets a network error.
  int64_t nccl_hang = 0;              ///< The collective that never ends.
  bool drop_waits = false;            ///< cudaStreamWaitEvent does nothing.
  bool no_bias_epilogue = false;      ///< cuBLASLt offers no algorithm that adds a bias.
  bool wrong_bias_epilogue = false;   ///< The epilogue leaves the bias out.
  bool wrong_attention = false;       ///< cuDNN's backward pass gives the first value no gradient.
  bool unsteady_attention = false;    ///< One of its bits differs from call to call.
  bool wrong_tensor_cores = false;    ///< mma.sync leaves out the last of its 16 terms.
  bool wrong_convolution = false;     ///< cuDNN does not write the last element of a result.
  bool failing_convolution = false;   ///< It builds plans that it then refuses to run.
  bool crashing_convolution = false;  ///< Its kernels raise an illegal address.
};

Faults planted_faults();

/// For queued work: breaks the GPU, as a kernel does that strays out of bounds.
void raise_illegal_address();

struct Settings {
  int gpus = 8;  ///< 0: there is no driver.
  int first_gpu = 0;
  int sm = 90;
  size_t memory = size_t{80} << 30;
  size_t nccl_memory = 0;  ///< What a communicator takes of it at its first use.
  uint64_t seed = 1;
  Faults faults;

  /// From the LOCKSTEP_EMULATED_* variables. Throws std::invalid_argument if one is malformed.
  static Settings from_environment();
};

struct Counts {
  int64_t device_allocations = 0;
  int64_t pinned_allocations = 0;
  int64_t kernel_launches = 0;  ///< Launched one by one, libraries' included; not those captured.
  int64_t graph_launches = 0;
  int64_t kernels_run = 0;  ///< Those in graphs too.
  int64_t collectives = 0;
  int64_t synchronizations = 0;  ///< Calls that block the host until the GPU has caught up.
  int64_t pageable_copies = 0;   ///< Copies to or from memory that is not pinned, which may block as well.
  int64_t matrix_products = 0;   ///< Each mma.sync of a warp.
  int64_t bank_conflicts = 0;    ///< The extra turns that ldmatrix, cp.async and in_shared() took.
};

Counts counts();

/// Why the emulator last refused a call or stopped a kernel. Every complaint also goes to stderr.
std::string last_complaint();

/// As a new process would find the GPU: no error, no queued work and counts of zero. Memory and handles
/// stay valid.
void restart(const Settings& settings = {});

}  // namespace lockstep::emulator
