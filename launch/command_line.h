#pragma once

namespace lockstep {

/// Runs the `lockstep` program and returns its exit code.
int run_command_line(int argc, char** argv);

}  // namespace lockstep
