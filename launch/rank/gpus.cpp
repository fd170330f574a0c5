#include <cstdlib>

#include <cublasLt.h>
#include <cudnn.h>
#include <nccl.h>

#include <lockstep/distributed/transport/nccl_communicator.h>
#include <lockstep/launch/rank/backend.h>

namespace lockstep {
namespace {

std::string dotted_version(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// NCCL refuses two ranks on one GPU, unless differing NCCL_HOSTIDs tell it that they are on different hosts.
void refuse_shared_gpus(const World& world, const cuda::CudaDevice& device, int visible) {
  const char* host_id = std::getenv("NCCL_HOSTID");
  const std::vector<std::string> gpus = world.all_gather(device.uuid() + (host_id != nullptr ? host_id : ""));
  for (const int rank : world.local_ranks()) {
    if (rank >= world.rank() || gpus[rank] != gpus[world.rank()]) continue;
    fail(Category::device,
         "ranks {} and {} have the same GPU: their host runs {} ranks, and this one sees {} GPU{}\nStart one "
         "rank a GPU.",
         rank, world.rank(), world.local_ranks().size(), visible, visible == 1 ? "" : "s");
  }
  world.barrier();
}

}  // namespace

std::optional<std::string> obstacle_to_gpus() {
  const cuda::Inventory gpus = cuda::find_gpus();
  if (gpus.count > 0) return std::nullopt;
  return gpus.problem.empty() ? "CUDA sees none" : gpus.problem;
}

std::string gpu_library_versions() {
  int driver = 0;
  int nccl = 0;
  cudaDriverGetVersion(&driver);
  ncclGetVersion(&nccl);
  const auto of_cuda = [](int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); };
  return fmt::format("CUDA {}, {}, cuDNN {}, NCCL {}", of_cuda(CUDART_VERSION),
                     driver > 0 ? "a driver for CUDA " + of_cuda(driver) : "no driver",
                     dotted_version(cudnnGetVersion()), dotted_version(nccl));
}

Backend open_gpu(const World& world) {
  // A scheduler that binds a GPU to each task shows it to that task as its only one.
  const int visible = cuda::find_gpus().count;
  auto device = std::make_unique<cuda::CudaDevice>(world.local_rank() % visible);
  refuse_shared_gpus(world, *device, visible);
  auto communicator = world.size() > 1 ? make_nccl_communicator(world, *device) : nullptr;
  Backend backend{
      .communicator = std::move(communicator),
      .free_gpu_bytes = device->free_bytes(),
      .routes = &device->routes(),
      .gpu_and_versions = fmt::format("{} (sm_{}), Lockstep {}, {}, cuBLASLt {}", device->description(),
                                      device->target().compute_capability, LOCKSTEP_VERSION,
                                      gpu_library_versions(), dotted_version(cublasLtGetVersion()))};
  backend.device = std::move(device);
  return backend;
}

}  // namespace lockstep
