#pragma once

#include <lockstep/kernels/kernel_table.h>

namespace lockstep::cpu {

struct Context {
  KernelContext for_users() const { return {{DeviceKind::cpu, threads}}; }

  int threads = 1;
};

const KernelTable<Context>& kernel_table();

}  // namespace lockstep::cpu
