#include "emulator/gpu/numbers.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace lockstep::emulator {
namespace {

template <class Visitor>
auto visit(cudaDataType type, Visitor&& visitor) {
  if (type == CUDA_R_16BF) return visitor(__nv_bfloat16{});
  if (type == CUDA_R_16F) return visitor(__half{});
  if (type == CUDA_R_8F_E4M3) return visitor(__nv_fp8_e4m3{});
  if (type == CUDA_R_8F_E5M2) return visitor(__nv_fp8_e5m2{});
  return visitor(float{});
}

}  // namespace

size_t size_of(cudaDataType type) {
  return visit(type, [](auto number) { return sizeof number; });
}

void read_floats(cudaDataType type, const void* from, size_t count, float* to) {
  visit(type, [&]<class T>(T) {
    for (size_t i = 0; i < count; ++i) to[i] = static_cast<float>(static_cast<const T*>(from)[i]);
  });
}

void write_floats(cudaDataType type, const float* from, size_t count, void* to) {
  visit(type, [&]<class T>(T) {
    for (size_t i = 0; i < count; ++i) static_cast<T*>(to)[i] = T(from[i]);
  });
}

}  // namespace lockstep::emulator
