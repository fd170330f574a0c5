#pragma once

#include <lockstep/kernels/cuda/elements.h>

namespace lockstep::cuda {

/// Two special-function instructions, which keeps the kernels bound by memory. It is 0 or 1 at the extremes.
__device__ inline float sigmoid(float x) {
  return __fdividef(1, 1 + __expf(-x));
}

struct Silu {
  __device__ static float value(float x) { return x * sigmoid(x); }
  __device__ static float slope(float x) {
    const float s = sigmoid(x);
    return s + x * s * (1 - s);
  }
};

}  // namespace lockstep::cuda
