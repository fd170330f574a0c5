#pragma once

#include <cuda_runtime_api.h>

#include <lockstep/kernels/cuda/attention/problem.h>

// Our own attention kernels. They take every type, shape and alignment, and do their arithmetic in FP32.
namespace lockstep::cuda {

void tiled_attention(const AttentionProblem& problem, const AttentionTensors& tensors, cudaStream_t stream);

/// `deltas` is scratch memory for a float per query.
void tiled_attention_backward(const AttentionProblem& problem, const AttentionTensors& tensors, float* deltas,
                              cudaStream_t stream);

}  // namespace lockstep::cuda
