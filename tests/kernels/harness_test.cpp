#include <cmath>

#include <gtest/gtest.h>

#include <lockstep/kernels/cpu/device.h>

#include "harness/checks.h"
#include "references.h"

// The checks are only worth their time if they catch what they are for, so each meets a planted fault here.
namespace lockstep::test {
namespace {

constexpr int kSize = 300;  // too many for finite differences in every element

struct Site {
  const KernelArgs& args;
  bool backward;

  float* x() const { return const_cast<float*>(args.in<float>(0)); }
  float* y() const { return args.out<float>(0); }
};
using Fault = void (*)(const Site&);

// The CPU, with a fault that follows each call of one op's kernels.
class FaultyDevice final : public Device {
 public:
  FaultyDevice(std::string_view op, Fault fault) : op_(op), fault_(fault) {}

  Kernel compile(const Op& op, const Signature& signature) override {
    const bool backward = dynamic_cast<const ActivationBackward*>(&op) != nullptr;
    return [=, kernel = cpu_.compile(op, signature),
            fault = op.name() == op_ ? fault_ : nullptr](const KernelArgs& args) {
      kernel(args);
      if (fault != nullptr) fault({args, backward});
    };
  }

  Target target() const override { return cpu_.target(); }
  std::string description() const override { return cpu_.description(); }
  Memory allocate(size_t bytes) override { return cpu_.allocate(bytes); }
  Memory allocate_staging(size_t bytes) override { return cpu_.allocate_staging(bytes); }
  void copy(void* to, const void* from, size_t bytes) override { cpu_.copy(to, from, bytes); }
  Event create_event() override { return cpu_.create_event(); }
  Event create_timed_event() override { return cpu_.create_timed_event(); }
  double seconds_between(Event start, Event stop) override { return cpu_.seconds_between(start, stop); }
  void record(Event event, Stream stream) override { cpu_.record(event, stream); }
  void wait(Stream stream, Event event) override { cpu_.wait(stream, event); }
  bool reached(Event event) override { return cpu_.reached(event); }

 private:
  cpu::CpuDevice cpu_{1};
  std::string_view op_;
  Fault fault_;
};

// Runs SiLU, whose gradient reaches the leaf through a cast, and returns the checks' complaint.
std::string complaint(std::string_view op, Fault fault, DType dtype = DType::f32, bool with_peer = false) {
  Table table;
  const Trial trial(table.add("silu", just(Activation(ActivationKind::silu)), {normal(dtype, {kSize})},
                              reference::activation(ActivationKind::silu)));
  FaultyDevice device(op, fault);
  cpu::CpuDevice peer(1);
  try {
    trial.check(device, with_peer ? &peer : nullptr);
  } catch (const Error& error) {
    return error.message;
  }
  return "none";
}

void expect_caught(const char* words, Fault fault, std::string_view op = "silu") {
  EXPECT_PRED_FORMAT2(testing::IsSubstring, words, complaint(op, fault));
}

TEST(harness, passes_sound_kernels) {
  EXPECT_EQ(complaint("silu", nullptr), "none");
}

TEST(harness, catches_stray_writes) {
  expect_caught("byte 1200 of output 0", [](const Site& at) { at.y()[kSize] = at.x()[kSize]; });
  expect_caught("byte -4 of output 0", [](const Site& at) { at.y()[-1] += 1; });
  expect_caught("of input 0", [](const Site& at) { at.x()[7] = 0; });
  expect_caught("of the workspace", [](const Site& at) { *std::to_address(at.args.workspace.end()) = {}; });
}

TEST(harness, catches_wrong_values) {
  expect_caught("against the reference, fp32[300], at [299]",
                [](const Site& at) { at.y()[kSize - 1] += 1e-4F; });
  expect_caught("against finite differences", [](const Site& at) { at.y()[123] += at.backward ? 0.01F : 0; });
  const Fault one_unit_off = [](const Site& at) { at.args.out<uint16_t>(0)[5] ^= 1; };
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "against the reference",
                      complaint("silu", one_unit_off, DType::bf16));
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "against the CPU",
                      complaint("silu", [](const Site& at) { at.y()[0] += 1; }, DType::f32, true));
}

TEST(harness, catches_faults_that_depend_on_the_call) {
  expect_caught("captured and replayed", [](const Site& at) {
    static uint32_t calls = 0;
    at.args.out<uint32_t>(0)[0] ^= calls++ % 2;
  });
  expect_caught("misaligned",
                [](const Site& at) { at.y()[0] += reinterpret_cast<uintptr_t>(at.x()) % 16 == 0 ? 0 : 1; });
  expect_caught("output 0 over input 0", [](const Site& at) { at.y()[0] += at.x() == at.y() ? 1 : 0; });
  expect_caught("accumulating", [](const Site& at) { at.y()[0] = at.x()[0]; }, "cast");
}

TEST(harness, catches_swallowed_nans) {
  expect_caught("wanted a NaN", [](const Site& at) {
    for (int i = 0; i < kSize; ++i) at.y()[i] = std::fmax(at.y()[i], -100.F);
  });
  expect_caught("has none", [](const Site& at) {
    for (int i = 0; at.backward && i < kSize; ++i) at.y()[i] = std::fmax(at.y()[i], -100.F);
  });
}

}  // namespace
}  // namespace lockstep::test
