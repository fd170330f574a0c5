#pragma once

#include <lockstep/kernels/cuda/attention/sdpa.h>
#include <lockstep/kernels/cuda/context.h>

namespace lockstep::cuda {

/// cuDNN's kernel for Attention or AttentionBackward where it has one, and our own elsewhere.
Kernel compile_attention(const AttentionProblem& problem, Direction direction, Context& context,
                         size_t matrix_budget = kSdpaMatrixBudget);

}  // namespace lockstep::cuda
