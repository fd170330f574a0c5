#pragma once

#include <cstddef>

#include <library_types.h>

namespace lockstep::emulator {

// For CUDA_R_32F, CUDA_R_16BF and CUDA_R_16F. Writing rounds to nearest, ties to even.

size_t size_of(cudaDataType type);
void read_floats(cudaDataType type, const void* from, size_t count, float* to);
void write_floats(cudaDataType type, const float* from, size_t count, void* to);

}  // namespace lockstep::emulator
