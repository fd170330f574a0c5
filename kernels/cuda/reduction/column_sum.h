#pragma once

#include <lockstep/kernels/cuda/context.h>

namespace lockstep::cuda {

/// Queues the last step of a sum that spans blocks: partials [count, width] -> total [width].
void sum_partials(const float* partials, int64_t count, int64_t width, float* total, bool accumulates,
                  cudaStream_t stream);

/// Queues the copying of one row to every row of a matrix, which is a column sum's transpose.
void repeat_row(const void* row, void* matrix, const TensorSpec& spec, cudaStream_t stream);

}  // namespace lockstep::cuda
