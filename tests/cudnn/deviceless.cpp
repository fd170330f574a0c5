#include "deviceless.h"

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/base/error.h>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses these names
extern "C" decltype(cudnnBackendCreateDescriptor) __real_cudnnBackendCreateDescriptor;
extern "C" decltype(cudnnBackendFinalize) __real_cudnnBackendFinalize;

namespace lockstep::test {
namespace {

using Descriptor = cudnnBackendDescriptor_t;

Descriptor gpu_properties = nullptr;
std::map<Descriptor, cudnnBackendDescriptorType_t> descriptor_types;
BuiltPlan latest_built;

void succeed(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) fail(Category::internal, "cuDNN: {}", cudnnGetErrorString(status));
}

/// Descriptors are never destroyed here: a plan's parts may be shared with it.
Descriptor blank(cudnnBackendDescriptorType_t type) {
  Descriptor descriptor = nullptr;
  succeed(__real_cudnnBackendCreateDescriptor(type, &descriptor));
  return descriptor;
}

template <class Value>
void read_attribute(Descriptor of, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                    Value& value) {
  int64_t count = 0;
  succeed(cudnnBackendGetAttribute(of, name, type, 1, &count, static_cast<void*>(&value)));
}

BuiltPlan inspect(Descriptor plan) {
  BuiltPlan built;
  Descriptor config = blank(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  Descriptor engine = blank(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  read_attribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, built.workspace_bytes);
  read_attribute(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_TYPE_BACKEND_DESCRIPTOR, config);
  read_attribute(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, engine);
  read_attribute(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, built.engine);
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  int64_t count = 0;
  succeed(cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                   std::ssize(notes), &count, notes.data()));
  built.notes.insert(notes.begin(), notes.begin() + count);
  return built;
}

}  // namespace

void plan_for(const PaperGpu& gpu) {
  // The form in which cuDNN saves a device's properties.
  const std::string json = fmt::format(
      R"({{"deviceName": "{}", "deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {},
           "maxCtasPerSM": {}, "maxThreadsPerSM": {}, "l2CacheSize": {}, "driverVer": {},
           "warpSize": 32, "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64],
           "maxGridSize": [2147483647, 65535, 65535], "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
           "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
           "oversizedSharedMemoryPerBlock": 0, "totalGlobalMem": 34359738368, "memoryBusWidth": 5120,
           "smClockRateKHz": 1800000, "memClockRateKHz": 2000000, "supportCoopLaunch": 1,
           "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "smCountOrigin": 0}})",
      gpu.name, 10 * gpu.sm, gpu.multiprocessors, gpu.shared_kib_per_block << 10,
      gpu.blocks_per_multiprocessor, gpu.threads_per_multiprocessor, gpu.l2_mib << 20, CUDART_VERSION);
  gpu_properties = blank(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  succeed(cudnnBackendSetAttribute(gpu_properties, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
                                   std::ssize(json), json.data()));
  succeed(__real_cudnnBackendFinalize(gpu_properties));
}

const BuiltPlan& latest_plan() {
  return latest_built;
}

// A null handle makes the frontend describe its graphs without one.
extern "C" cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t* handle) {
  *handle = nullptr;
  return CUDNN_STATUS_SUCCESS;
}

extern "C" cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUDNN_STATUS_SUCCESS;
}

extern "C" cudnnStatus_t __wrap_cudnnDestroy(cudnnHandle_t /*handle*/) {
  return CUDNN_STATUS_SUCCESS;
}

extern "C" cudnnStatus_t __wrap_cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                                             Descriptor* descriptor) {
  const cudnnStatus_t status = __real_cudnnBackendCreateDescriptor(type, descriptor);
  descriptor_types[*descriptor] = type;
  return status;
}

extern "C" cudnnStatus_t __wrap_cudnnBackendFinalize(Descriptor descriptor) {
  const cudnnBackendDescriptorType_t type = descriptor_types.at(descriptor);
  const auto name_the_gpu = [&](cudnnBackendAttributeName_t attribute) {
    succeed(cudnnBackendSetAttribute(descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                     static_cast<const void*>(&gpu_properties)));
  };
  if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) name_the_gpu(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  // The frontend passes over the heuristics for a deterministic gradient on sm_100.
  if (type == CUDNN_BACKEND_ENGINE_DESCRIPTOR) name_the_gpu(CUDNN_ATTR_ENGINE_DEVICEPROP);
  const cudnnStatus_t status = __real_cudnnBackendFinalize(descriptor);
  if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR && status == CUDNN_STATUS_SUCCESS)
    latest_built = inspect(descriptor);
  return status;
}

}  // namespace lockstep::test
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
