#pragma once

#include <functional>
#include <optional>
#include <string>

#include <cuda_runtime_api.h>

#include <lockstep/kernels/cuda/attention/sdpa.h>

// All that the back end asks of cuDNN. The emulated build links a stand-in for it.
namespace lockstep::cuda {

/// Device addresses, in multiples of kSdpaAlignment. A plan ignores those that it has no use for.
struct SdpaAddresses {
  void *q, *k, *v, *out, *stats;
  void *dout, *dq, *dk, *dv;
  SdpaSeed* seed;
  int32_t* lengths;
  void* workspace;
};

struct SdpaPlan {
  /// Queues the work, and can be captured once it has run. Empty if cuDNN refuses.
  std::function<void(const SdpaAddresses&)> run;
  std::string refusal;
};

/// Takes up to seconds, since cuDNN compiles kernels. Throws a `device` error if cuDNN is out of order.
using SdpaPlanner = std::function<SdpaPlan(const Sdpa&)>;

/// Makes a cuDNN handle on the current GPU, which lives as long as the planner or any of its plans.
SdpaPlanner open_cudnn(cudaStream_t stream, int compute_capability);

/// The rule that this breaks, among those that can be checked without a GPU.
std::optional<std::string> broken_sdpa_rule(const Sdpa& sdpa, int compute_capability);

}  // namespace lockstep::cuda
