#pragma once

#include <lockstep/kernels/cpu/matmul/product_unit.h>
#include <lockstep/kernels/kernel_table.h>

namespace lockstep::cpu {

struct Context {
  KernelContext for_users() const { return {{DeviceKind::cpu, threads}}; }

  int threads = 1;
  ProductUnit bf16_unit = ProductUnit::fma;
};

/// For the best instruction set that the processor has.
const KernelTable<Context>& kernel_table();

/// For the one that the compiler may take for granted. What goes to oneDNN is the same in both.
const KernelTable<Context>& plain_kernel_table();

/// "AVX2"
const char* instruction_set();

/// The FP32 multiply-adds of one thread, timed for a few milliseconds, in FLOP/s.
double measure_peak_flops();

}  // namespace lockstep::cpu
