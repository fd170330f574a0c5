#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/core/runtime/device.h>
#include <lockstep/kernels/check/table.h>

namespace lockstep::cases {

struct Backend {
  std::string name;
  /// Called before each case, because a CPU's threads and instruction set are settings of the process.
  std::function<std::shared_ptr<Device>()> open;
  /// Whether a row concerns it. If this is empty, all do.
  std::function<bool(const OpCase&)> takes{};
};

/// A test program's `main`: makes each row of the table a test named "op.variant_shape_type", which checks it
/// on every back end. One that is not a CPU is also compared with the CPU, kernel by kernel.
int run_table(int argc, char** argv, const std::vector<Backend>& backends,
              void (*add_more_rows)(Table&, DType) = nullptr);

}  // namespace lockstep::cases
