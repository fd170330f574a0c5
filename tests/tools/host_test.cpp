#include <fstream>

#include <gtest/gtest.h>
#include <unistd.h>

#include <lockstep/launch/rank/host.h>

namespace lockstep {
namespace {

TEST(Host, TheHostsMemoryIsTheLowestLimitOfItsCgroups) {
  const std::filesystem::path folder =
      std::filesystem::path(testing::TempDir()) / ("host-" + std::to_string(getpid()));
  const auto put = [&](const std::string& file, const std::string& text) {
    std::filesystem::create_directories((folder / file).parent_path());
    std::ofstream(folder / file) << text << "\n";
  };
  const size_t physical = host_memory_bytes(folder);
  put("proc/self/cgroup", "0::/slurm/job/step");
  put("sys/fs/cgroup/slurm/job/step/memory.max", "max");
  EXPECT_EQ(host_memory_bytes(folder), physical);
  put("sys/fs/cgroup/slurm/job/memory.max", "5000");
  put("sys/fs/cgroup/slurm/memory.max", "7000");
  EXPECT_EQ(host_memory_bytes(folder), 5000U);

  put("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job");
  put("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  put("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "3000");
  EXPECT_EQ(host_memory_bytes(folder), 3000U);
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace lockstep
