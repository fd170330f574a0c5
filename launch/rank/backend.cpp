#include <algorithm>
#include <cstdlib>

#include <lockstep/distributed/transport/mpi_communicator.h>
#include <lockstep/launch/rank/backend.h>
#include <lockstep/launch/rank/host.h>

namespace lockstep {
namespace {

// Why this process looks meant to have a GPU, if it does.
std::optional<std::string> sign_of_gpus() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    const std::string_view list = visible;
    if (list.empty() || list == "-1" || list == "NoDevFiles") return std::nullopt;
    return fmt::format("CUDA_VISIBLE_DEVICES is {}", list);
  }
  for (const char* variable : {"SLURM_STEP_GPUS", "SLURM_JOB_GPUS"}) {
    if (const char* list = std::getenv(variable); list != nullptr && *list != 0)
      return fmt::format("{} is {}", variable, list);
  }
  // A SLURM job that asked for no GPU can still see the device files of its node.
  if (std::getenv("SLURM_JOB_ID") == nullptr && std::filesystem::exists("/dev/nvidiactl")) {
    return "this host has an NVIDIA driver";
  }
  return std::nullopt;
}

DeviceKind choose_kind(DeviceChoice choice) {
  if (choice == DeviceChoice::cpu) return DeviceKind::cpu;
  const std::optional<std::string> obstacle = obstacle_to_gpus();
  if (!obstacle) return DeviceKind::cuda;
  const std::optional<std::string> reason = choice == DeviceChoice::cuda ? "device is cuda" : sign_of_gpus();
  if (!reason) return DeviceKind::cpu;
  fail(Category::device,
       "{}, but no GPU can be used: {}\nTo do without, set device=cpu, or --device cpu where there is no "
       "config.",
       *reason, *obstacle);
}

Backend open_cpu(const World& world, int threads) {
  give_way_on_shared_cores(threads);
  auto device = std::make_unique<cpu::CpuDevice>(threads);
  auto communicator = world.size() > 1 ? make_mpi_communicator(world, *device) : nullptr;
  return {std::move(device), std::move(communicator)};
}

}  // namespace

Backend open_backend(DeviceChoice choice, const World& world) {
  const DeviceKind kind = choose_kind(choice);
  const std::vector<DeviceKind> kinds = world.all_gather_values(kind);
  if (const auto other = std::ranges::find_if(kinds, [&](DeviceKind k) { return k != kinds[0]; });
      other != kinds.end()) {
    const auto rank = other - kinds.begin();
    const bool first_has_gpu = kinds[0] == DeviceKind::cuda;
    fail(Category::device, "rank {} has a GPU, but rank {} has none\nGive every rank one, or set device=cpu.",
         first_has_gpu ? 0 : rank, first_has_gpu ? rank : 0);
  }

  const int threads = claim_cores(world);
  Backend backend = kind == DeviceKind::cuda ? open_gpu(world) : open_cpu(world, threads);
  backend.host_bytes = host_memory_bytes() / world.local_ranks().size();
  return backend;
}

}  // namespace lockstep
