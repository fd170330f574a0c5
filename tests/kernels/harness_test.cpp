#include <cmath>

#include <gtest/gtest.h>

#include <lockstep/kernels/cases/references.h>
#include <lockstep/kernels/cpu/device.h>

#include "harness/checks.h"
#include "support/faulty_device.h"

// The checks are only worth their time if they catch what they are for, so each meets a planted fault here.
namespace lockstep::cases {
namespace {

constexpr int kSize = 300;  // too many for finite differences in every element

struct Site {
  const KernelArgs& args;
  bool backward;

  float* x() const { return const_cast<float*>(args.in<float>(0)); }
  float* y() const { return args.out<float>(0); }
};
using Fault = void (*)(const Site&);

// Runs SiLU, whose gradient reaches the leaf through a cast, and returns the checks' complaint.
std::string complaint(std::string_view op, Fault fault, DType dtype = DType::f32, bool with_peer = false) {
  Table table;
  const Trial trial(table.add("silu", just(Activation(ActivationKind::silu)), {normal(dtype, {kSize})},
                              reference::activation(ActivationKind::silu)));
  test::FaultyDevice device(
      op, [fault](const Op& called, const Signature& /*signature*/, const KernelArgs& args) {
        if (fault != nullptr) fault({args, dynamic_cast<const ActivationBackward*>(&called) != nullptr});
      });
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
}  // namespace lockstep::cases
