#pragma once

#include <string>
#include <vector>

namespace lockstep {

/// The mpirun command that runs `command` on `ranks` ranks. The user's `options` replace our defaults.
std::vector<std::string> mpirun_command(int ranks, const std::vector<std::string>& options,
                                        const std::vector<std::string>& command);

}  // namespace lockstep
