#include <hwy/targets.h>

#include <lockstep/kernels/cpu/device.h>

#include "harness/suite.h"

namespace {

using namespace lockstep;

using cpu::ProductUnit;

cases::Backend cpu_with(int64_t target, int threads, ProductUnit unit = ProductUnit::fma) {
  // Better targets have lower bits. The worse ones stay, for kernels that are not built for this one.
  const int64_t allowed = hwy::SupportedTargets() & ~(target - 1);
  const char* units[] = {"", " with dot products", " with AMX"};
  cases::Backend backend{
      fmt::format("{} x {}{}", threads, hwy::TargetName(target), units[static_cast<int>(unit)]), [=] {
        hwy::SetSupportedTargetsForTest(allowed);
        return std::make_shared<cpu::CpuDevice>(threads, cpu::kernel_table(), unit);
      }};
  if (unit != ProductUnit::fma) {
    backend.takes = [](const cases::OpCase& row) {
      return (row.op == "matmul" || row.op.ends_with("attention")) && row.inputs[0].spec.dtype == DType::bf16;
    };
  }
  return backend;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  std::vector<cases::Backend> backends{cpu_with(targets.front(), 3)};
  for (const int64_t target : targets) backends.push_back(cpu_with(target, 1));
  // A unit that the processor lacks is imitated, which runs everything but its instructions.
  for (const ProductUnit unit : {ProductUnit::bf16_dot, ProductUnit::amx}) {
    const bool is_missing = targets.front() == HWY_AVX3 && cpu::native_bf16_unit() < unit;
    backends.push_back(cpu_with(targets[is_missing ? 1 : 0], 2, unit));
  }
  return cases::run_table(argc, argv, backends);
}
