#include <map>
#include <set>

#include <fmt/ranges.h>
#include <sched.h>
#include <unistd.h>

#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/data/inspect/describe_file.h>
#include <lockstep/distributed/transport/mpi_communicator.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/launch/rank/backend.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/tools/doctor/kernel_check.h>
#include <lockstep/tools/doctor/link_check.h>

namespace lockstep {
namespace {

constexpr int kMostListedRanks = 32;

/// Where a rank runs.
struct Seat {
  cpu_set_t cpus;
  int threads;
  long cpus_of_host;
  size_t memory_bytes;
};

std::string list_cpus(const cpu_set_t& cpus) {
  std::vector<std::string> runs;
  for (int first = 0; first < CPU_SETSIZE; ++first) {
    if (!CPU_ISSET(first, &cpus)) continue;
    int last = first;
    while (CPU_ISSET(last + 1, &cpus)) ++last;
    runs.push_back(last == first ? fmt::format("{}", first) : fmt::format("{}-{}", first, last));
    first = last;
  }
  return fmt::format("{}", fmt::join(runs, ","));
}

void examine_versions(const World& world) {
  const std::string own = fmt::format("{}, {}, {}\n  {}", mpi_version(), hdf5_version(),
                                      cpu::library_versions(), gpu_library_versions());
  say(fmt::format("Lockstep {}\n  {}", LOCKSTEP_VERSION, own));
  const std::vector<std::string> all = world.all_gather(own);
  const auto other = std::ranges::find_if(all, [&](const std::string& theirs) { return theirs != all[0]; });
  if (other == all.end()) return;
  warn(fmt::format("{} differs from the first host, so results may depend on where a rank runs. It has\n{}",
                   world.hosts()[other - all.begin()], *other));
}

void examine_binding(const std::string& host, const std::vector<Seat>& seats, DeviceKind kind) {
  cpu_set_t used = seats[0].cpus;
  int threads = 0;
  for (const Seat& seat : seats) {
    CPU_OR(&used, &used, &seat.cpus);
    threads += seat.threads;
  }
  const int cpus = CPU_COUNT(&used);
  if (threads > cpus) {
    warn(
        fmt::format("on {}, {} threads share {} CPUs and will wait for each other\n"
                    "Start fewer ranks there, lower OMP_NUM_THREADS, or ask for more CPUs.",
                    host, threads, cpus));
  } else if (kind == DeviceKind::cpu && 2L * cpus <= seats[0].cpus_of_host) {
    warn(
        fmt::format("on {}, the ranks are bound to {} of the {} CPUs\n"
                    "To use all, give mpirun --bind-to none, or srun a larger --cpus-per-task.",
                    host, cpus, seats[0].cpus_of_host));
  }
}

void examine_seats(const World& world, const Backend& backend) {
  const Target target = backend.device->target();
  Seat own{.threads = target.threads,
           .cpus_of_host = sysconf(_SC_NPROCESSORS_ONLN),
           .memory_bytes = backend.available_bytes()};
  sched_getaffinity(0, sizeof(own.cpus), &own.cpus);
  const std::vector<Seat> seats = world.all_gather_values(own);
  const std::vector<std::string> devices = world.all_gather(backend.device->description());

  std::map<std::string, std::vector<Seat>> by_host;
  say("Ranks");
  for (int rank = 0; rank < world.size(); ++rank) {
    by_host[world.hosts()[rank]].push_back(seats[rank]);
    if (rank == kMostListedRanks) say(fmt::format("  and {} more", world.size() - rank));
    if (rank >= kMostListedRanks) continue;
    say(fmt::format("  {} on {}: {}; {} of memory; bound to CPUs {}", rank, world.hosts()[rank],
                    devices[rank], format_size(seats[rank].memory_bytes), list_cpus(seats[rank].cpus)));
  }
  for (const auto& [host, its_seats] : by_host) examine_binding(host, its_seats, target.kind);
  if (std::set(devices.begin(), devices.end()).size() > 1)
    warn("the ranks' devices differ, and each step will wait for the slowest");
}

// The others wait for the first rank's error to end the job, so that it comes after that rank's output.
template <class... Args>
void fail_together(const World& world, Category category, fmt::format_string<Args...> format,
                   Args&&... args) {
  if (world.is_first()) fail(category, format, std::forward<Args>(args)...);
  world.barrier();
}

void examine_kernels(const World& world, Device& device) {
  const KernelCheck check = check_kernels(device);
  const std::vector<std::string> faults =
      world.all_gather(fmt::format("{}", fmt::join(check.failures, "\n")));
  std::vector<int> ranks;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (!faults[rank].empty()) ranks.push_back(rank);
  }
  if (ranks.empty()) {
    return say(
        fmt::format("Kernels\n  all {} agree with plain CPU code, over {} calls in fp32, bf16 and fp16",
                    check.kernels, check.calls));
  }
  fail_together(world, Category::device, "kernels are wrong on {} of {} ranks. On rank {}, on {}:\n{}\n{}",
                ranks.size(), world.size(), ranks[0], world.hosts()[ranks[0]], faults[ranks[0]],
                std::ssize(ranks) < world.size()
                    ? fmt::format("Other ranks pass, so suspect the hardware or the driver of the ranks {}.",
                                  fmt::join(ranks, ", "))
                    : "Do not train here. Compare the versions above with docs/hardware.md, and report this "
                      "output as a bug.");
}

void examine_links(const World& world, const Backend& backend) {
  if (world.size() == 1)
    return say("All-reduce\n  not measured: start several ranks, as in mpirun -n 2 lockstep doctor");
  const bool is_gpu = backend.device->target().kind == DeviceKind::cuda;
  const std::vector<LinkCheck> checks =
      check_links(world, backend, {4096, static_cast<size_t>(ParallelConfig().bucket_bytes)});
  say("All-reduce");
  for (const LinkCheck& check : checks) {
    if (!check.sums_are_right) {
      fail_together(world, Category::distributed,
                    "an all-reduce of {} gave wrong sums\nDo not train here. Run the doctor on each host "
                    "alone, then on "
                    "pairs, to find the link.{}",
                    format_size(check.bytes),
                    is_gpu ? " NCCL_P2P_DISABLE=1 rules out PCIe peer access." : "");
    }
    say(fmt::format("  {} in {:.3f} ms: a bus bandwidth of {:.2f} GB/s", format_size(check.bytes),
                    check.seconds * 1e3, check.bus_rate / 1e9));
  }
  // Below these, the traffic is probably on a management network.
  if (checks.back().bus_rate > (is_gpu ? 3e9 : 0.2e9)) return;
  warn(fmt::format(
      "that is slow, and gradients will take long to reduce\n{}",
      is_gpu ? "NCCL_DEBUG=INFO shows which links NCCL takes; NCCL_IB_HCA and NCCL_SOCKET_IFNAME choose them."
             : "Give each rank a core of its own, and MPI the fastest network, as with --mca "
               "btl_tcp_if_include."));
}

}  // namespace

void examine(Run& run, const Config& config) {
  const World& world = run.world();
  examine_versions(world);
  if (const std::optional<std::string> obstacle = obstacle_to_gpus())
    say("  no GPU can be used: " + *obstacle);
  const Backend& backend = run.open_device(config.device);
  examine_seats(world, backend);
  examine_kernels(world, *backend.device);
  examine_links(world, backend);
  say("All checks pass.");
}

}  // namespace lockstep
