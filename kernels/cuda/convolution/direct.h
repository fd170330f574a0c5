#pragma once

#include <cuda_runtime_api.h>

#include <lockstep/kernels/ops/convolution/convolution.h>

namespace lockstep::cuda {

/// Our own convolution, a thread for each sum. It takes any shape and alignment, and is far slower than
/// cuDNN.
Kernel direct_convolution(const ConvProblem& problem, bool accumulates, cudaStream_t stream);

}  // namespace lockstep::cuda
