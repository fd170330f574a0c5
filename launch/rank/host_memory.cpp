#include <algorithm>
#include <fstream>
#include <string>

#include <unistd.h>

#include <lockstep/launch/rank/host.h>

namespace lockstep {

size_t host_memory_bytes(const std::filesystem::path& root) {
  size_t bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
  // Each line is ID:CONTROLLERS:PATH. Version 2 has one, with no controllers; clusters still run version 1
  // too.
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    std::filesystem::path group = root / "sys/fs/cgroup" / controllers;
    for (const std::filesystem::path& level : std::filesystem::path("." + path)) {
      group /= level;
      size_t limit = 0;  // stays so for "max"
      std::ifstream(group / (controllers.empty() ? "memory.max" : "memory.limit_in_bytes")) >> limit;
      if (limit > 0) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace lockstep
