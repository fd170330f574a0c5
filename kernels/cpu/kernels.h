#pragma once

#include <lockstep/kernels/kernel_table.h>

namespace lockstep::cpu {

struct Context {
  int threads = 1;
};

const KernelTable<Context>& kernel_table();

}  // namespace lockstep::cpu
