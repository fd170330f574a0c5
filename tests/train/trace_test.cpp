#include <filesystem>

#include <gtest/gtest.h>
#include <unistd.h>

#include <lockstep/core/graph/basic_ops.h>
#include <lockstep/data/files/file.h>
#include <lockstep/kernels/cpu/device.h>
#include <lockstep/train/profile/profiler.h>

namespace lockstep {
namespace {

TEST(Trace, AModulesNameStaysText) {
  const Instruction kernel{.op = std::make_shared<Add>(), .origin = {.module = "a\"},{\\\n\xff é"}};
  const Program program{.sections = {{"pass", {kernel}}}};
  cpu::CpuDevice device(1);
  Timeline timeline(device, program, {Call{}}, 1);
  timeline.start();
  timeline.begin(Call{});
  timeline.before(kernel);
  timeline.after(kernel);
  timeline.stop();

  const std::filesystem::path file = testing::TempDir() + "trace-" + std::to_string(getpid());
  write_trace(file, timeline, World());
  const std::string text(MappedFile(file).text());
  std::filesystem::remove(file);
  EXPECT_NE(text.find(R"("module":"a\"},{\\\n� é",)"), std::string::npos) << text;
}

TEST(Trace, ACpuTimesATransferFromItsTurnToItsEnd) {
  cpu::CpuDevice device(1);
  const auto mark = [&](Stream stream) {
    const Event event = device.create_timed_event();
    device.record(event, stream);
    return event;
  };
  int arrived = 0;
  device.enqueue_transfer([&] { return arrived >= 1; });
  const Event start = mark(Stream::communication);
  device.enqueue_transfer([&] { return arrived >= 2; });
  const Event end = mark(Stream::communication);

  const Event queued = mark(Stream::compute);
  arrived = 1;
  EXPECT_FALSE(device.reached(end));
  const Event meanwhile = mark(Stream::compute);
  arrived = 2;
  ASSERT_TRUE(device.reached(end));
  EXPECT_GT(device.seconds_between(queued, start), 0);
  EXPECT_GT(device.seconds_between(start, meanwhile), 0);
  EXPECT_GT(device.seconds_between(meanwhile, end), 0);
}

}  // namespace
}  // namespace lockstep
