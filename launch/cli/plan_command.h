#pragma once

#include <string>

#include <lockstep/launch/rank/job.h>

namespace lockstep {

struct PlanOptions {
  int ranks = 1;
  int ranks_per_node = 8;
  std::string hardware;       ///< The name of a GPU; empty for the first of Hardware::gpus.
  std::string device_memory;  ///< Of one rank; empty for the hardware's.
  bool searches = false;
  bool has_no_data = false;
  bool lists_ops = false;
  bool as_json = false;
};

/// Runs `lockstep plan`. A job that does not fit is printed like any other, and then is a `memory` error.
void print_plan(const ConfigSource& source, const PlanOptions& options);

}  // namespace lockstep
