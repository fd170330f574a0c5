#pragma once

namespace CLI {
class App;
}

namespace lockstep {

/// Adds `lockstep prepare`, with a subcommand for each kind of input.
void add_prepare_command(CLI::App& app);

}  // namespace lockstep
