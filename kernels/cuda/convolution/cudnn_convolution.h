#pragma once

#include <functional>
#include <optional>
#include <string>

#include <cuda_runtime_api.h>

#include <lockstep/kernels/cuda/convolution/route.h>

// All that convolutions ask of cuDNN. The emulated build links a stand-in for it.
namespace lockstep::cuda {

/// Device addresses, in multiples of kConvAlignment. The inputs are in the order that ConvPass gives.
struct ConvAddresses {
  const void *first, *second;
  void* result;
  void* workspace;
};

struct ConvPlan {
  /// Queues the work, and can be captured once it has run. Empty if cuDNN refuses.
  std::function<void(const ConvAddresses&)> run;
  std::string refusal;
};

/// Takes up to seconds, since cuDNN may compile kernels. Throws a `device` error if cuDNN is out of order.
using ConvPlanner = std::function<ConvPlan(const ConvCall&)>;

/// Makes a cuDNN handle on the current GPU, which lives as long as the planner or any of its plans.
ConvPlanner open_cudnn_convolutions(cudaStream_t stream, int compute_capability);

/// The rule that this breaks, among those that can be checked without a GPU.
std::optional<std::string> broken_conv_rule(const ConvCall& call, int compute_capability);

}  // namespace lockstep::cuda
