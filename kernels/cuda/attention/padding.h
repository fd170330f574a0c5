#pragma once

#include <cuda_runtime_api.h>

#include <lockstep/kernels/cuda/attention/problem.h>

// What padded rows need around the attention kernels, ours and cuDNN's alike.
namespace lockstep::cuda {

/// Queues the writing of zeros to the padding of this direction's results. No attention kernel does that.
void clear_padding(const AttentionProblem& problem, Direction direction, const AttentionTensors& tensors,
                   cudaStream_t stream);

/// Queues a copy of `count` lengths that cuDNN can trust. If `lengths` is null, rows are whole.
void clamp_lengths(const int32_t* lengths, int64_t count, int row_length, int32_t* clamped,
                   cudaStream_t stream);

}  // namespace lockstep::cuda
