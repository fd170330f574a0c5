#pragma once

#include <algorithm>
#include <cstdint>

#include <sys/resource.h>

namespace lockstep {

/// Raises the limit on open files and sockets as far as it goes, and returns it. Jobs inherit the login
/// node's soft limit, which is often 1,024.
inline int64_t allow_all_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_max, INT32_MAX));
}

}  // namespace lockstep
