// The CUDA runtime's allocations, copies and fills.

#include <cstring>

#include "emulator/gpu/memory.h"
#include "emulator/gpu/state.h"
#include "emulator/gpu/streams.h"

using namespace lockstep::emulator;

namespace {

size_t extent_of(size_t pitch, size_t width, size_t height) {
  require(width <= pitch, cudaErrorInvalidPitchValue, "a row of {} bytes exceeds its pitch {}", width, pitch);
  return (height - 1) * pitch + width;
}

Space valid_space_of(const char* role, const void* start, size_t bytes) {
  const Space space = space_of(start, bytes);
  require(space != Space::invalid, cudaErrorInvalidValue,
          "the {}, {} bytes at {}, is not within a live allocation", role, bytes, start);
  return space;
}

cudaMemcpyKind direction(Space from, Space to) {
  if (from == Space::device) return to == Space::device ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
  return to == Space::device ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

void submit_copy(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t height,
                 cudaMemcpyKind kind, cudaStream_t stream) {
  if (width == 0 || height == 0) return;
  const Space source = valid_space_of("source", from, extent_of(from_pitch, width, height));
  const Space destination = valid_space_of("destination", to, extent_of(to_pitch, width, height));
  require(kind == cudaMemcpyDefault || kind == direction(source, destination), cudaErrorInvalidValue,
          "the pointers do not match the direction of the copy");
  auto* target = static_cast<std::byte*>(to);
  const auto* origin = static_cast<const std::byte*>(from);
  require(target + width <= origin || origin + width <= target, cudaErrorInvalidValue,
          "the source and the destination overlap");
  if (source == Space::pageable || destination == Space::pageable) {
    refuse_if_capturing(stream_of(stream));
    ++gpu().counts.pageable_copies;
  }
  submit(stream, [=] {
    for (size_t row = 0; row < height; ++row) {
      std::memcpy(target + row * to_pitch, origin + row * from_pitch, width);
    }
  });
}

void submit_fill(void* to, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
  if (width == 0 || height == 0) return;
  const size_t bytes = extent_of(pitch, width, height);
  require(is_device_memory(to, bytes), cudaErrorInvalidValue, "{} bytes at {} are not device memory", bytes,
          to);
  submit(stream, [=] {
    for (size_t row = 0; row < height; ++row) std::memset(static_cast<char*>(to) + row * pitch, value, width);
  });
}

/// Freeing waits for the whole device, as it does on a GPU.
void synchronize_and_release(Space space, void* start) {
  synchronize_device();
  release(space, start);
}

}  // namespace

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return runtime_call(__func__, [&] {
    refuse_during_capture();
    ++gpu().counts.device_allocations;
    *devPtr = allocate(Space::device, size);
  });
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  return runtime_call(__func__, [&] {
    refuse_during_capture();
    ++gpu().counts.pinned_allocations;
    *pHost = allocate(Space::pinned, size);
  });
}

cudaError_t cudaFree(void* devPtr) {
  return runtime_call(__func__, [&] { synchronize_and_release(Space::device, devPtr); });
}

cudaError_t cudaFreeHost(void* ptr) {
  return runtime_call(__func__, [&] { synchronize_and_release(Space::pinned, ptr); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&] {
    *free = free_device_bytes();
    *total = gpu().settings.memory;
  });
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  return runtime_call(__func__, [&] {
    refuse_during_capture();
    submit_copy(dst, count, src, count, count, 1, kind, nullptr);
    synchronize(stream_of(nullptr).end());
  });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call(__func__, [&] { submit_copy(dst, count, src, count, count, 1, kind, stream); });
}

cudaError_t cudaMemcpy2DAsync(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call(__func__, [&] { submit_copy(dst, dpitch, src, spitch, width, height, kind, stream); });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return runtime_call(__func__, [&] { submit_fill(devPtr, count, value, count, 1, stream); });
}

cudaError_t cudaMemset2DAsync(void* devPtr, size_t pitch, int value, size_t width, size_t height,
                              cudaStream_t stream) {
  return runtime_call(__func__, [&] { submit_fill(devPtr, pitch, value, width, height, stream); });
}
