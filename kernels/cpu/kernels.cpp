#define HWY_TARGET_INCLUDE "lockstep/kernels/cpu/kernels.cpp"
#include <lockstep/kernels/cpu/simd.h>

#include "cpu_kernel_files.h"  // from cmake/list_functions.cmake

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

const KernelTable<Context>* target_kernels() {
  static const KernelTable<Context> kernels{LOCKSTEP_CPU_KERNEL_FILES};
  return &kernels;
}

const char* target_name() {
  return HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(target_kernels);
HWY_EXPORT(target_name);

const KernelTable<Context>& kernel_table() {
  return *HWY_DYNAMIC_DISPATCH(target_kernels)();
}

const KernelTable<Context>& plain_kernel_table() {
  return *HWY_STATIC_DISPATCH(target_kernels)();
}

const char* instruction_set() {
  return HWY_DYNAMIC_DISPATCH(target_name)();
}

}  // namespace lockstep::cpu
#endif
