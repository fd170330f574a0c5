#pragma once

#include <cstddef>
#include <filesystem>

namespace lockstep {

/// The host's physical memory, or the lowest limit of this process's cgroup and those above it if that is
/// less. `root` stands for `/`.
size_t host_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace lockstep
