#include "emulator/gpu/numbers.h"

#include <algorithm>

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace lockstep::emulator {
namespace {

template <class Visitor>
auto visit(cudaDataType type, Visitor&& visitor) {
  if (type == CUDA_R_16BF) return visitor(__nv_bfloat16{});
  if (type == CUDA_R_16F) return visitor(__half{});
  return visitor(float{});
}

}  // namespace

size_t size_of(cudaDataType type) {
  return visit(type, [](auto number) { return sizeof number; });
}

void read_floats(cudaDataType type, const void* from, size_t count, float* to) {
  visit(type, [&]<class T>(T) { std::copy_n(static_cast<const T*>(from), count, to); });
}

void write_floats(cudaDataType type, const float* from, size_t count, void* to) {
  visit(type, [&]<class T>(T) { std::copy_n(from, count, static_cast<T*>(to)); });
}

}  // namespace lockstep::emulator
