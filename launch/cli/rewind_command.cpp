#include <lockstep/core/base/log.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/train/run/rollbacks.h>

namespace lockstep {

void add_rewind_command(CLI::App& app) {
  const auto run = std::make_shared<std::string>();
  const auto before = std::make_shared<int64_t>();
  CLI::App& command =
      *app.add_subcommand("rewind", "Have a run go on from an earlier checkpoint. Nothing is deleted")
           ->footer("Example: lockstep rewind runs/demo --before 1200");
  command.add_option("RUN", *run, "A run folder in which no job is running")->required();
  command.add_option("--before", *before, "The first step that must be taken again")->required();
  command.callback([run, before] {
    say(fmt::format("{} goes on after step {}. Any later checkpoints are in its folder superseded.", *run,
                    rewind_run(*run, *before)));
  });
}

}  // namespace lockstep
