#pragma once

#include <string>
#include <vector>

#include <lockstep/launch/rank/job.h>

namespace lockstep {

/// `PROGRAM train CONFIG OVERRIDES...`, where PROGRAM is the absolute path of the running program.
std::vector<std::string> train_command(const ConfigSource& source);

/// Reads the config that this command would, and refuses one that cannot be read a second time.
Config preview_config(const ConfigSource& source);

struct LaunchOptions {
  int ranks = 1;
  int max_restarts = 3;
  std::vector<std::string> mpirun_options;
};

/// Runs `lockstep launch`: trains under mpirun, turns signals into a graceful stop, and starts the job again
/// after a recoverable error. Returns the exit code.
int supervise(const ConfigSource& source, const LaunchOptions& options);

}  // namespace lockstep
