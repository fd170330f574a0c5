#pragma once

// ldmatrix and mma.sync, with the layouts of NVIDIA's PTX manual. All 32 lanes of a warp must call them
// together.

#include <cstdint>

#include <library_types.h>

namespace lockstep::emulator {

/// ldmatrix.x4. `row` is 16 bytes of shared memory.
void load_matrices(const void* row, bool transposed, uint32_t (&pairs)[4]);

/// mma.sync.m16n8k16.row.col with FP32 sums, for CUDA_R_16BF or CUDA_R_16F.
void multiply_matrices(cudaDataType type, const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]);

}  // namespace lockstep::emulator
