#pragma once

#include <string>
#include <vector>

#include <lockstep/core/runtime/device.h>

namespace lockstep {

struct KernelCheck {
  int calls = 0;
  int kernels = 0;
  std::vector<std::string> failures;  ///< At most one for each op and precision.
};

/// Calls every built-in kernel in every precision, by the rows that the op table picks for it: on the device,
/// and in the CPU's plain code on one thread. Both get the same operands each time, so a wrong result is that
/// kernel's own.
KernelCheck check_kernels(Device& device);

}  // namespace lockstep
