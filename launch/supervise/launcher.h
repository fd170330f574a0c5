#pragma once

#include <string>
#include <vector>

#include <lockstep/launch/supervise/hosts.h>

namespace lockstep {

/// What starts the ranks: mpirun, or srun inside a SLURM job.
struct Launcher {
  std::string name() const { return is_srun ? "srun" : "mpirun"; }

  /// The command that runs `program` on the ranks of `placement`, numbered in its order.
  std::vector<std::string> command(const std::vector<Host>& placement,
                                   const std::vector<std::string>& program) const;

  bool is_srun = false;
  std::vector<std::string> options;
};

}  // namespace lockstep
