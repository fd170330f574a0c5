#pragma once

#include <lockstep/kernels/cuda/attention/sdpa.h>
#include <lockstep/kernels/cuda/context.h>

namespace lockstep::cuda {

/// cuDNN's kernel for Attention or AttentionBackward where it has one, and our own elsewhere.
Kernel compile_attention(const AttentionProblem& problem, Direction direction, Context& context,
                         size_t matrix_budget = kSdpaMatrixBudget);

/// Our own kernels for every type, shape and alignment, which do their arithmetic in FP32.
void tiled_attention(const AttentionProblem& problem, const AttentionTensors& tensors, cudaStream_t stream);

/// `deltas` is scratch memory for a float per query.
void tiled_attention_backward(const AttentionProblem& problem, const AttentionTensors& tensors, float* deltas,
                              cudaStream_t stream);

/// Queues the writing of zeros to the padding of this direction's results. No attention kernel does that.
void clear_padding(const AttentionProblem& problem, Direction direction, const AttentionTensors& tensors,
                   cudaStream_t stream);

/// Queues a copy of `count` lengths that cuDNN can trust. If `lengths` is null, rows are whole.
void clamp_lengths(const int32_t* lengths, int64_t count, int row_length, int32_t* clamped,
                   cudaStream_t stream);

}  // namespace lockstep::cuda
