#pragma once

#include <string>
#include <vector>

#include <lockstep/train/experiment.h>

namespace lockstep {

struct ConfigSource {
  std::string file;
  std::vector<std::string> overrides;
};

/// Runs this rank's part of `lockstep train` or `lockstep eval` and returns its exit code. Once the ranks
/// have found each other, an error on any of them ends the process on all.
int run_job(const ConfigSource& source, Purpose purpose);

}  // namespace lockstep
