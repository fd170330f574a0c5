#pragma once

#include <optional>
#include <string>

#include <lockstep/launch/rank/job.h>

namespace lockstep {

struct SbatchOptions {
  int nodes = 1;
  int gpus_per_node = 0;  ///< 0 for CPU nodes.
  std::string time;       ///< See `parse_slurm_time`.
  std::string partition;  ///< Empty for the cluster's default, like `account`.
  std::string account;
  std::string hardware;  ///< These two are as for `plan`.
  std::string device_memory;
  std::string setup;
  std::string container;
  int max_restarts = 3;          ///< Requeues in a row that bring no new checkpoint.
  std::optional<int> min_ranks;  ///< With it, the job goes on inside its allocation without nodes that fail.
};

/// Checks the config and returns a SLURM batch script that trains it to the end, over as many allocations as
/// that takes.
std::string batch_script(const ConfigSource& source, const SbatchOptions& options);

}  // namespace lockstep
