#pragma once

#include <array>
#include <functional>

#include <lockstep/core/graph/scratch.h>
#include <lockstep/kernels/ops/convolution/convolution.h>

// All that convolutions ask of oneDNN. Its bias and its result are FP32 whatever the problem's type is.
namespace lockstep::cpu {

/// The inputs are in the op's order and layouts. A bias that is absent is null.
using DnnlConvolution =
    std::function<void(std::array<const void*, 3> inputs, float* result, Scratch scratch)>;

/// What this processor's oneDNN asks of the caller.
struct DnnlNeeds {
  DType operands;  ///< Of the first two inputs: BF16 where it has a fast kernel for that, and otherwise FP32.
  size_t scratch_bytes;
};

DnnlNeeds dnnl_convolution_needs(const ConvProblem& problem, int threads);

DnnlConvolution compile_dnnl_convolution(const ConvProblem& problem, int threads);

}  // namespace lockstep::cpu
