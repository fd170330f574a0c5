#pragma once

// Host twins of what kernels/cuda/tensor_core.h declares.

#include <cmath>

#include <lockstep/kernels/cuda/tensor_core.h>

#include "emulator/gpu/tensor_cores.h"
#include "emulator/gpu/threads.h"

namespace lockstep::cuda {

template <bool Transposed>
Chunk load_matrices(const Chunk* row) {
  Chunk own;
  emulator::load_matrices(row, Transposed, own.pairs);
  return own;
}

template <class T>
void multiply_add(float* upper, float* lower, const Chunk& a, uint32_t b_left, uint32_t b_right) {
  float c[4] = {upper[0], upper[1], lower[0], lower[1]};
  emulator::multiply_matrices(std::is_same_v<T, __half> ? CUDA_R_16F : CUDA_R_16BF, a.pairs,
                              {b_left, b_right}, c);
  upper[0] = c[0];
  upper[1] = c[1];
  lower[0] = c[2];
  lower[1] = c[3];
}

template <class T>
void copy_async(T* to, const T* from, bool exists) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 16);
  emulator::start_copy(to, exists ? from : nullptr, sizeof(T));
}

inline void wait_for_copies() {
  emulator::finish_copies();
}

template <class T>
T& in_shared(T& value) {
  emulator::log_shared_access("an access", &value, sizeof(T));
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): it is in shared memory
}

inline float fast_exp2(float value) {
  return value < -126 ? 0 : std::exp2(value);
}

}  // namespace lockstep::cuda
