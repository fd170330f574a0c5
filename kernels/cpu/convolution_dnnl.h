#pragma once

#include <array>
#include <functional>

#include <lockstep/core/scratch.h>
#include <lockstep/kernels/convolution.h>

// All that convolutions ask of oneDNN, which works in FP32 whatever the problem's type is.
namespace lockstep::cpu {

/// The inputs are in the op's order and layouts. A bias that is absent is null.
using DnnlConvolution =
    std::function<void(std::array<const float*, 3> inputs, float* result, Scratch scratch)>;

DnnlConvolution compile_dnnl_convolution(const ConvProblem& problem, int threads);

/// What that takes from its scratch memory. It depends on the instruction set of this processor.
size_t dnnl_convolution_bytes(const ConvProblem& problem, int threads);

}  // namespace lockstep::cpu
