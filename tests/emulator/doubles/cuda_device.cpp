// The CUDA runtime's devices and errors.

#include <cstring>

#include "emulator/gpu/state.h"
#include "emulator/gpu/streams.h"

using namespace lockstep::emulator;

namespace {

void require_device(int device) {
  require(device >= 0 && device < gpu().settings.gpus, cudaErrorInvalidDevice, "there is no device {}",
          device);
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(__func__, [&] { *count = gpu().settings.gpus; });
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  return runtime_call(__func__, [&] { *driverVersion = CUDART_VERSION; });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, [&] {
    require_device(device);
    gpu().ordinal = device;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call(__func__, [&] { *device = gpu().ordinal; });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  return runtime_call(__func__, [&] {
    require_device(device);
    *prop = {};
    fmt::format_to(prop->name, "Emulated GPU");
    std::memset(prop->uuid.bytes, 0xe0, sizeof prop->uuid.bytes);
    const int in_host = gpu().settings.first_gpu + device;
    std::memcpy(prop->uuid.bytes, &in_host, sizeof in_host);
    prop->major = gpu().settings.sm / 10;
    prop->minor = gpu().settings.sm % 10;
    prop->totalGlobalMem = gpu().settings.memory;
    prop->multiProcessorCount = 132;
    prop->warpSize = 32;
    prop->maxThreadsPerBlock = 1024;
    prop->maxThreadsPerMultiProcessor = 2048;
    prop->sharedMemPerBlock = size_t{48} << 10;
    prop->sharedMemPerBlockOptin = max_shared_bytes();
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  return runtime_call(__func__, [&] {
    *leastPriority = 0;
    *greatestPriority = -5;
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, synchronize_device);
}

cudaError_t cudaGetLastError() {
  const std::scoped_lock lock(gpu().mutex);
  return gpu().failure != cudaSuccess ? gpu().failure : std::exchange(last_error(), cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInsufficientDriver:
      return "CUDA driver version is insufficient for CUDA runtime version";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorNotReady:
      return "device not ready";
    case cudaErrorIllegalAddress:
      return "an illegal memory access was encountered";
    case cudaErrorMisalignedAddress:
      return "misaligned address";
    case cudaErrorLaunchFailure:
      return "unspecified launch failure";
    default:
      return "see the emulator's complaint on stderr";
  }
}
