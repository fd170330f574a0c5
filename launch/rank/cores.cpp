#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <map>
#include <utility>

#include <fmt/format.h>
#include <omp.h>
#include <sched.h>
#include <unistd.h>

#include <lockstep/core/base/log.h>
#include <lockstep/distributed/mesh.h>
#include <lockstep/launch/rank/host.h>

namespace lockstep {
namespace {

cpu_set_t cpus_of(pid_t process) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  sched_getaffinity(process, sizeof(cpus), &cpus);
  return cpus;
}

// Left to itself, mpirun binds each of two ranks to a single core, however many the host has. Unless the user
// chose the binding, the cores to share are all those that mpirun itself may use.
cpu_set_t allowed_cpus() {
  const auto is_set = [](const char* variable) { return std::getenv(variable) != nullptr; };
  const bool bound_by_default =
      is_set("OMPI_MCA_orte_bound_at_launch") &&
      std::ranges::none_of(
          std::array{"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                     "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_orte_rankfile"},
          is_set);
  return cpus_of(bound_by_default ? getppid() : 0);
}

// In the order of the sockets, so that a rank's share lies near one memory.
std::vector<Core> physical_cores(const cpu_set_t& cpus) {
  std::map<std::pair<int, int>, Core> by_place;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    const std::string topology = fmt::format("/sys/devices/system/cpu/cpu{}/topology/", cpu);
    std::pair place{0, cpu};
    std::ifstream(topology + "physical_package_id") >> place.first;
    std::ifstream(topology + "thread_siblings_list") >> place.second;
    by_place[place].push_back(cpu);
  }
  std::vector<Core> cores;
  cores.reserve(by_place.size());
  for (auto& [place, core] : by_place) cores.push_back(std::move(core));
  return cores;
}

void bind_to(const std::vector<Core>& cores) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  for (const Core& core : cores) {
    for (const int cpu : core) CPU_SET(cpu, &cpus);
  }
  sched_setaffinity(0, sizeof(cpus), &cpus);  // threads started from now on inherit it
}

// A container often sees all of its host's cores and is given the time of a few.
int64_t cpus_in_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? quota / period : CPU_SETSIZE;
}

int threads_on(const std::vector<Core>& cores, int64_t sharers, int64_t ranks_on_host) {
  return static_cast<int>(
      std::max<int64_t>(std::min(std::ssize(cores) / sharers, cpus_in_quota() / ranks_on_host), 1));
}

// oneDNN's barriers wait for as many threads as it asked for, so it must get them all.
int settle_on_threads(int wanted) {
  omp_set_dynamic(0);
  omp_set_num_threads(std::min(wanted, omp_get_thread_limit()));
  return omp_get_max_threads();
}

}  // namespace

std::vector<Core> share_cores(const std::vector<Core>& cores, int index, int sharers) {
  if (std::cmp_less(cores.size(), sharers)) return cores;
  // Equal shares, since a step takes as long as its slowest rank.
  const int64_t each = std::ssize(cores) / sharers;
  const auto first = cores.begin() + Axis({.size = sharers}, index).share(std::ssize(cores)).first;
  return {first, first + each};
}

int threads_for_each_of(int ranks) {
  return std::getenv("OMP_NUM_THREADS") != nullptr ? omp_get_max_threads()
                                                   : threads_on(physical_cores(allowed_cpus()), ranks, ranks);
}

int claim_cores(const World& world) {
  const cpu_set_t allowed = allowed_cpus();
  const std::vector<cpu_set_t> allowed_by_rank = world.all_gather_values(allowed);
  int index = 0;
  int sharers = 0;
  for (const int rank : world.local_ranks()) {
    if (rank == world.rank()) index = sharers;
    sharers += CPU_EQUAL(&allowed_by_rank[rank], &allowed) ? 1 : 0;
  }

  const std::vector<Core> cores = physical_cores(allowed);
  // Open MPI 5 does not tell its ranks whether it was the user who chose their binding.
  if (std::getenv("PRTE_LAUNCHED") != nullptr && cores.size() == 1 &&
      physical_cores(cpus_of(getppid())).size() >= 2 * world.local_ranks().size())
    warn("mpirun has bound each rank to one core, and others are idle\nTo use them, give it --bind-to none.");
  if (std::getenv("OMP_NUM_THREADS") != nullptr) {
    bind_to(cores);
    return settle_on_threads(omp_get_max_threads());
  }
  bind_to(share_cores(cores, index, sharers));
  return settle_on_threads(threads_on(cores, sharers, std::ssize(world.local_ranks())));
}

}  // namespace lockstep
