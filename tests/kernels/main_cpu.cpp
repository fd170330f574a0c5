#include <hwy/targets.h>

#include <lockstep/kernels/cpu/device.h>

#include "harness/suite.h"

namespace {

using namespace lockstep;

test::Backend cpu_with(int64_t target, int threads) {
  // Better targets have lower bits. The worse ones stay, for kernels that are not built for this one.
  const int64_t allowed = hwy::SupportedTargets() & ~(target - 1);
  return {fmt::format("{} x {}", threads, hwy::TargetName(target)), [=] {
            hwy::SetSupportedTargetsForTest(allowed);
            return std::make_shared<cpu::CpuDevice>(threads);
          }};
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::vector<test::Backend> backends{cpu_with(targets.front(), 3)};
  for (const int64_t target : targets) backends.push_back(cpu_with(target, 1));
  return test::run_table(argc, argv, backends);
}
