#pragma once

#include <optional>
#include <string_view>

#include <lockstep/core/graph/kernel.h>
#include <lockstep/experiment/config.h>

namespace lockstep {

/// The device of a host's ranks, and the least memory that one of them finds.
struct ProbeAnswer {
  /// From all that `lockstep probe` and its launcher have printed.
  static std::optional<ProbeAnswer> find_in(std::string_view output);

  Target target;
  size_t available_bytes = 0;
};

/// This rank's part of `lockstep probe`: all open their devices as a job would, and the first prints the
/// answer.
void answer_probe(DeviceChoice device);

}  // namespace lockstep
