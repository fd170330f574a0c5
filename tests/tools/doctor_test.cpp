#include <gmock/gmock.h>

#include <lockstep/kernels/cpu/device.h>
#include <lockstep/tools/doctor/kernel_check.h>

#include "support/faulty_device.h"

namespace lockstep {
namespace {

TEST(Doctor, CallsEveryKernelAndFindsNoFaultInTheCpu) {
  cpu::CpuDevice device(2);
  const KernelCheck check = check_kernels(device);
  EXPECT_THAT(check.failures, testing::IsEmpty());
  EXPECT_EQ(check.kernels, cpu::kernel_table().size())
      << "an op has no row in kernels/cases/ that is picked for doctor";
}

TEST(Doctor, BlamesOnlyTheKernelWhoseLastElementIsAPercentOff) {
  test::FaultyDevice device("column_sum",
                            [](const Op& /*op*/, const Signature& signature, const KernelArgs& args) {
                              args.out<float>(0)[signature.outputs[0].elements() - 1] *= 1.01F;
                            });
  const KernelCheck check = check_kernels(device);
  ASSERT_THAT(check.failures, testing::Each(testing::StartsWith("column_sum")));
  EXPECT_THAT(
      check.failures,
      testing::Contains(testing::StartsWith("column_sum in fp32: of its output fp32[264], element 263")));
}

}  // namespace
}  // namespace lockstep
