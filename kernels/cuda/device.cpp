#include <cublasLt.h>
#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include <lockstep/kernels/cuda/device.h>

#include "cuda_kernel_files.h"  // from cmake/list_functions.cmake

namespace lockstep::cuda {

void check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  fail(status == cudaErrorMemoryAllocation ? Category::memory : Category::device,
       "{} failed: {} (CUDA error {})", call, cudaGetErrorString(status), static_cast<int>(status));
}

Inventory find_gpus() {
  Inventory inventory;
  const cudaError_t status = cudaGetDeviceCount(&inventory.count);
  return status == cudaSuccess ? inventory : Inventory{0, cudaGetErrorString(status)};
}

const KernelTable<Context>& kernel_table() {
  static const KernelTable<Context> kernels{LOCKSTEP_CUDA_KERNEL_FILES};
  return kernels;
}

CudaDevice::CudaDevice(int ordinal) {
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  name_ = properties.name;
  total_bytes_ = properties.totalGlobalMem;
  for (const char byte : properties.uuid.bytes)
    uuid_ += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  context_.compute_capability = properties.major * 10 + properties.minor;
  context_.multiprocessors = properties.multiProcessorCount;
  context_.max_shared_bytes = properties.sharedMemPerBlockOptin;
  if (context_.compute_capability < 80) {
    fail(Category::device,
         "{} is sm_{}, and Lockstep needs sm_80 (A100) or later\nSet device=cpu to train on CPUs.", name_,
         context_.compute_capability);
  }

  // A collective holds up every rank, so its blocks go ahead of queued compute blocks.
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "cudaDeviceGetStreamPriorityRange");
  for (size_t i = 0; i < kStreamCount; ++i) {
    const int priority = static_cast<Stream>(i) == Stream::communication ? highest : lowest;
    check(cudaStreamCreateWithPriority(&streams_[i], cudaStreamNonBlocking, priority), "cudaStreamCreate");
  }
  context_.stream = native(Stream::compute);
  if (const cublasStatus_t status = cublasLtCreate(&context_.cublas); status != CUBLAS_STATUS_SUCCESS) {
    fail(Category::device, "cublasLtCreate failed: {}", cublasLtGetStatusString(status));
  }
}

CudaDevice::~CudaDevice() {
  context_.cudnn.reset();
  context_.convolutions.reset();
  cublasLtDestroy(context_.cublas);
  for (cudaEvent_t event : events_) cudaEventDestroy(event);
  for (cudaStream_t stream : streams_) cudaStreamDestroy(stream);
}

cudaStream_t CudaDevice::native(Stream stream) const {
  return streams_[static_cast<size_t>(stream)];
}

size_t CudaDevice::free_bytes() const {
  size_t available = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "cudaMemGetInfo");
  return available;
}

// From NVIDIA's data sheets, without sparsity. The first name that matches counts.
std::optional<double> CudaDevice::peak_flops(DType precision) const {
  struct Peak {
    const char* name;
    double fp32, half;
  };
  for (const Peak& peak : {Peak{"H100 PCIe", 51e12, 756e12},
                           {"H100 NVL", 60e12, 835e12},
                           {"H200 NVL", 60e12, 835e12},
                           {"H100", 67e12, 989e12},
                           {"H200", 67e12, 989e12},
                           {"A100-", 19.5e12, 312e12},
                           {"A100 ", 19.5e12, 312e12}}) {
    if (name_.find(peak.name) == std::string::npos || name_.find("MIG") != std::string::npos) continue;
    switch (precision) {
      case DType::f32:
        return peak.fp32;
      case DType::bf16:
      case DType::f16:
        return peak.half;
      case DType::i32:
      case DType::e4m3:
      case DType::e5m2:
        break;
    }
  }
  return std::nullopt;
}

Memory CudaDevice::allocate(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* start = nullptr;
  const cudaError_t status = cudaMalloc(&start, bytes);
  if (status == cudaErrorMemoryAllocation) {
    constexpr double kGibibyte = 1 << 30;
    cudaGetLastError();  // not sticky: clear it, so that it is not blamed on the next launch
    fail(Category::memory, "{:.3g} GiB are needed, and {} has {:.3g} GiB free",
         static_cast<double>(bytes) / kGibibyte, name_, static_cast<double>(free_bytes()) / kGibibyte);
  }
  check(status, "cudaMalloc");
  Memory memory(static_cast<std::byte*>(start), [](std::byte* block) { cudaFree(block); });
  check(cudaMemsetAsync(start, 0, bytes, context_.stream), "cudaMemsetAsync");
  return memory;
}

Memory CudaDevice::allocate_staging(size_t bytes) {
  void* start = nullptr;
  check(cudaHostAlloc(&start, std::max<size_t>(bytes, 1), cudaHostAllocDefault), "cudaHostAlloc");
  return {static_cast<std::byte*>(start), [](std::byte* block) { cudaFreeHost(block); }};
}

void CudaDevice::copy(void* to, const void* from, size_t bytes) {
  copy_on(Stream::compute, to, from, bytes);
}

void CudaDevice::copy_on(Stream stream, void* to, const void* from, size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "cudaMemcpyAsync");
}

Kernel CudaDevice::compile(const Op& op, const Signature& signature) {
  return kernel_table().compile(op, signature, context_);
}

std::function<void()> CudaDevice::capture(std::function<void()> launches) {
  // Thread-local, because NCCL's threads go on calling CUDA meanwhile.
  check(cudaStreamBeginCapture(context_.stream, cudaStreamCaptureModeThreadLocal), "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    launches();
  } catch (...) {
    if (cudaStreamEndCapture(context_.stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(context_.stream, &graph), "cudaStreamEndCapture");
  cudaGraphExec_t instance = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&instance, graph, 0);
  cudaGraphDestroy(graph);
  check(status, "cudaGraphInstantiate");
  return [owned = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy), stream = context_.stream] {
    check(cudaGraphLaunch(owned.get(), stream), "cudaGraphLaunch");
  };
}

Event CudaDevice::add_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags), "cudaEventCreate");
  events_.push_back(event);
  return static_cast<Event>(events_.size() - 1);
}

double CudaDevice::seconds_between(Event start, Event stop) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, events_[static_cast<size_t>(start)],
                             events_[static_cast<size_t>(stop)]),
        "cudaEventElapsedTime");
  return milliseconds / 1e3;
}

void CudaDevice::record(Event event, Stream stream) {
  check(cudaEventRecord(events_[static_cast<size_t>(event)], native(stream)), "cudaEventRecord");
}

void CudaDevice::wait(Stream stream, Event event) {
  check(cudaStreamWaitEvent(native(stream), events_[static_cast<size_t>(event)], 0), "cudaStreamWaitEvent");
}

bool CudaDevice::reached(Event event) {
  const cudaError_t status = cudaEventQuery(events_[static_cast<size_t>(event)]);
  if (status == cudaErrorNotReady) return false;
  check(status, "work queued on the GPU");
  return true;
}

void CudaDevice::begin_range(const char* name) {
  nvtxRangePushA(name);
}

void CudaDevice::end_range() {
  nvtxRangePop();
}

}  // namespace lockstep::cuda
