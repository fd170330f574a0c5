#pragma once

namespace lockstep {

/// The whole `lockstep` program, with every command, for whatever has been registered by now. It reports
/// errors itself, and returns the exit code. Call it once, from `main`.
int main(int argc, char** argv);

}  // namespace lockstep
