#pragma once

namespace CLI {
class App;
}

namespace lockstep {

/// Adds `export`, `generate`, `embed` and `inspect`, which work on files and need no config.
void add_model_commands(CLI::App& app, int& exit_code);

}  // namespace lockstep
