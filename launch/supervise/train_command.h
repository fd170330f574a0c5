#pragma once

#include <string>
#include <vector>

#include <lockstep/launch/rank/job.h>

// For the commands that have other processes do the training.
namespace lockstep {

/// `PROGRAM train CONFIG OVERRIDES...`, where PROGRAM is the absolute path of the running program.
std::vector<std::string> train_command(const ConfigSource& source);

/// Reads the config that this command would, and refuses one that cannot be read a second time.
Config preview_config(const ConfigSource& source);

}  // namespace lockstep
