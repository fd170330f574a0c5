#include <filesystem>
#include <fstream>

#include <gtest/gtest.h>
#include <unistd.h>

#include <lockstep/train/run/folder.h>

namespace lockstep {
namespace {

TEST(RunFolder, AJobThatHasLostItsFolderLeavesTheStatusAlone) {
  const auto path = std::filesystem::path(testing::TempDir()) / fmt::format("lockstep-lost-{}", getpid());
  create_directories(path);
  std::ofstream(path / ".owner") << "the first job\n";
  RunFolder folder(path, /*writes=*/true);
  folder.begin("", std::nullopt);
  EXPECT_EQ(read_status(path).value().state, RunStatus::State::running);

  std::ofstream(path / ".owner") << "the second job\n";
  write_status(path, {.state = RunStatus::State::finished});
  folder.end(StopReason::signal);
  EXPECT_TRUE(has_finished(path));
  remove_all(path);
}

}  // namespace
}  // namespace lockstep
