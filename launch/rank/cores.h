#pragma once

#include <vector>

#include <lockstep/distributed/transport/world.h>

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

}  // namespace lockstep
