#pragma once

#include <optional>
#include <string>
#include <vector>

#include <lockstep/launch/rank/job.h>

namespace lockstep {

/// `PROGRAM train CONFIG OVERRIDES...`, where PROGRAM is the absolute path of the running program.
std::vector<std::string> train_command(const ConfigSource& source);

/// Reads the config that this command would, and refuses one that cannot be read a second time.
Config preview_config(const ConfigSource& source);

/// Refuses a `--min-ranks` that is more than the job has.
void check_min_ranks(std::optional<int> least, int ranks);

struct LaunchOptions {
  int ranks = 1;
  int max_restarts = 3;
  std::optional<int> min_ranks;  ///< With it, the job goes on without hosts that fail.
  std::vector<std::string> mpirun_options;
  std::vector<std::string>
      srun_nodes;       ///< If there are any, srun starts the ranks there and takes those options.
  std::string program;  ///< That the ranks run, if it is not this one.
};

/// Runs `lockstep launch`: trains under mpirun, turns signals into a graceful stop, and starts the job again
/// after a recoverable error. Returns the exit code.
int supervise(const ConfigSource& source, const LaunchOptions& options);

}  // namespace lockstep
