#pragma once

namespace CLI {
class App;
}

namespace lockstep {

/// Adds the commands around a run: init, schema, doctor and report.
void add_aid_commands(CLI::App& app, int& exit_code);

}  // namespace lockstep
