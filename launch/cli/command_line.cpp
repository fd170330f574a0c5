#include <algorithm>
#include <cstdlib>
#include <thread>

#include <CLI/CLI.hpp>

#include <lockstep/core/base/log.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/launch/main.h>

namespace lockstep {
namespace {

// CLI11 would take what follows `--` for more overrides.
std::vector<std::string> cut_off_mpirun_options(int& argc, char** argv) {
  if (argc < 2 || std::string_view(argv[1]) != "launch") return {};
  char** const end = argv + argc;
  char** const separator = std::find(argv, end, std::string_view("--"));
  if (separator == end) return {};
  argc = static_cast<int>(separator - argv);
  return {separator + 1, end};
}

// Ranks that fail before they can reach each other all fail alike, so the launcher's first speaks for them.
int report(const Error& error) {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (rank == nullptr && std::getenv("SLURM_STEP_NUM_TASKS") != nullptr) rank = std::getenv("SLURM_PROCID");
  if (rank != nullptr && std::string_view(rank) != "0") {
    std::this_thread::sleep_for(std::chrono::seconds(3));  // the launcher ends all ranks once one has exited
  } else {
    announce_error(error.report());
  }
  return static_cast<int>(error.category);
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Lockstep trains neural networks on many GPUs or CPUs.", "lockstep");
  int exit_code = 0;
  // Sums made in the NVLink switch can round differently from call to call. Users may turn them back on. It
  // is set here because no other thread is reading the environment yet.
  setenv("NCCL_NVLS_ENABLE", "0", /*replace=*/0);
  setenv("NCCL_RUNTIME_CONNECT", "0", /*replace=*/0);  // so that no large collective takes memory later
  try {
    app.set_version_flag("--version", LOCKSTEP_VERSION);
    app.require_subcommand(1);
    app.footer("Example: lockstep init && lockstep train experiment.yaml\nEach command has its own --help.");
    add_job_commands(app, exit_code);
    add_launch_command(app, cut_off_mpirun_options(argc, argv), exit_code);
    add_plan_command(app);
    add_sbatch_command(app);
    add_prepare_command(app);
    add_export_command(app);
    add_generate_command(app);
    add_embed_command(app, exit_code);
    add_inspect_command(app);
    add_init_command(app);
    add_schema_command(app);
    add_doctor_command(app, exit_code);
    add_report_command(app);
    add_rewind_command(app);
    add_track_command(app);
    app.parse(argc, argv);
    return exit_code;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::string problem = error.what();
    for (const CLI::App* level : {app.get_subcommand("prepare"), &app}) {
      const std::vector<std::string> unknown = level->remaining();
      if (unknown.empty()) continue;
      problem = fmt::format("{} is not a command of {}", unknown.front(), level->get_name());
    }
    return report({Category::config, problem + "\nRun with --help for the usage."});
  } catch (const std::exception&) {
    return report(Error::from_current_exception());
  }
}

}  // namespace lockstep
