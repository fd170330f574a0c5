#pragma once

#include <algorithm>
#include <cstddef>

#include <sched.h>

namespace lockstep {

/// How many CPUs the calling thread may run on.
inline size_t usable_cpus() {
  cpu_set_t cpus{};
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return std::max(CPU_COUNT(&cpus), 1);
}

}  // namespace lockstep
