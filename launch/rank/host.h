#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/distributed/transport/world.h>

// A rank's share of its host's cores and memory.
namespace lockstep {

/// The logical CPUs of one physical core.
using Core = std::vector<int>;

/// The cores that fall to `index` of `sharers` ranks that may all run on `cores`. With too few to go round,
/// every rank may use all.
std::vector<Core> share_cores(const std::vector<Core>& cores, int index, int sharers);

/// Binds this process to its share of the host's cores, and returns how many threads its kernels should use:
/// one a physical core, within the cgroup's CPU quota, unless OMP_NUM_THREADS says otherwise. All ranks call
/// it.
int claim_cores(const World& world);

/// What `claim_cores` would return if this host ran that many ranks.
int threads_for_each_of(int ranks);

/// From now on, OpenMP's threads sleep at their barriers whenever other programs compete for their cores.
///
/// Otherwise they spin there for milliseconds, which is quickest on cores of their own. On shared ones, the
/// thread that they wait for may have no core, and then each small kernel costs a whole time slice. The
/// number of threads and their shares of the work stay, and so no result changes.
void give_way_on_shared_cores(int threads);

/// The host's physical memory, or the lowest limit of this process's cgroup and those above it if that is
/// less. `root` stands for `/`.
size_t host_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace lockstep
