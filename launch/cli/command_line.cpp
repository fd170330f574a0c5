#include <algorithm>
#include <cstdlib>
#include <thread>

#include <CLI/CLI.hpp>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/core/base/log.h>
#include <lockstep/launch/cli/aid_commands.h>
#include <lockstep/launch/cli/model_commands.h>
#include <lockstep/launch/cli/plan_command.h>
#include <lockstep/launch/cli/prepare_command.h>
#include <lockstep/launch/main.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/launch/supervise/sbatch.h>
#include <lockstep/launch/supervise/supervisor.h>

namespace lockstep {
namespace {

CLI::Range count_from(int least) {
  return {least, 1'000'000};
}

CLI::App* add_config_command(CLI::App& app, const std::string& name, const std::string& purpose,
                             ConfigSource& source) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->add_option("CONFIG", source.file, "The experiment, a YAML file")->required();
  command->add_option("OVERRIDES", source.overrides, "Settings that replace the file's, as key.path=value");
  return command;
}

void add_job_commands(CLI::App& app, int& exit_code) {
  const auto source = std::make_shared<ConfigSource>();
  add_config_command(app, "train", "Train a model, alone or under mpirun or srun", *source)
      ->footer("Example: mpirun -n 4 lockstep train experiment.yaml parallel.tensor=2")
      ->callback([source, &exit_code] { exit_code = run_train_job(*source); });
  add_config_command(app, "eval",
                     "Print the loss on data.eval as JSON, for the run's model or else model.from", *source)
      ->footer("Example: lockstep eval experiment.yaml data.eval=test.h5")
      ->callback([source, &exit_code] { exit_code = run_eval_job(*source); });
  const auto output = std::make_shared<std::string>();
  add_config_command(app, "predict", "Write that model's outputs for data.eval, which needs no targets",
                     *source)
      ->footer("Example: lockstep predict experiment.yaml data.eval=new.h5 -o predictions.h5")
      ->callback([source, output, &exit_code] { exit_code = run_predict_job(*source, *output); })
      ->add_option("-o,--output", *output, "The HDF5 file to write")
      ->required();
}

void add_launch_command(CLI::App& app, std::vector<std::string> mpirun_options, int& exit_code) {
  const auto source = std::make_shared<ConfigSource>();
  const auto options = std::make_shared<LaunchOptions>();
  options->mpirun_options = std::move(mpirun_options);
  CLI::App* launch =
      add_config_command(app, "launch", "Train under mpirun, with graceful stops and restarts", *source)
          ->footer(
              "Whatever follows -- goes to mpirun.\n"
              "Example: lockstep launch -n 16 experiment.yaml parallel.tensor=2 -- --hostfile hosts");
  launch->add_option("-n", options->ranks, "The number of ranks")->required()->check(count_from(1));
  launch->add_option("--max-restarts", options->max_restarts, "Restarts after recoverable errors")
      ->capture_default_str()
      ->check(count_from(0));
  launch->callback([source, options, &exit_code] { exit_code = supervise(*source, *options); });
}

void add_plan_command(CLI::App& app) {
  const auto source = std::make_shared<ConfigSource>();
  const auto options = std::make_shared<PlanOptions>();
  std::vector<std::string> gpus;
  for (const Hardware& gpu : Hardware::gpus()) gpus.emplace_back(gpu.name);
  CLI::App* plan =
      add_config_command(app, "plan", "Check a job and say whether it fits, with no GPU", *source)
          ->footer("Example: lockstep plan experiment.yaml --ranks 64 --auto");
  plan->add_option("--ranks", options->ranks, "The number of ranks")
      ->required()
      ->check(CLI::Range(1, 1 << 17));
  plan->add_option("--ranks-per-node", options->ranks_per_node, "The ranks on each host")
      ->capture_default_str()
      ->check(count_from(1));
  plan->add_option("--hardware", options->hardware, "The GPU to plan for, by default the first")
      ->transform(CLI::IsMember(gpus, CLI::ignore_case));
  plan->add_option("--device-memory", options->device_memory, "What is free for each rank, as in 80GiB");
  plan->add_flag("--auto", options->searches, "Search for the fastest layout that fits");
  plan->add_flag("--no-data", options->has_no_data, "Open neither the data nor the weights");
  plan->add_flag("--ops", options->lists_ops, "Count a step's calls, bytes and FLOPs for each op");
  plan->add_flag("--json", options->as_json, "Print one JSON object");
  plan->callback([source, options] { print_plan(*source, *options); });
}

void add_sbatch_command(CLI::App& app) {
  const auto source = std::make_shared<ConfigSource>();
  const auto options = std::make_shared<SbatchOptions>();
  CLI::App* sbatch =
      add_config_command(app, "sbatch", "Print a SLURM script that requeues itself until done", *source)
          ->footer("Example: lockstep sbatch experiment.yaml --nodes 4 --gpus-per-node 8 --time 4h | sbatch");
  sbatch->add_option("--nodes", options->nodes, "The number of nodes")->required()->check(count_from(1));
  sbatch->add_option("--gpus-per-node", options->gpus_per_node, "Each gets a rank; 0 for CPU nodes")
      ->required()
      ->check(CLI::Range(0, 1024));
  sbatch->add_option("--time", options->time, "Of one allocation, as in 3h50m or 03:50:00")->required();
  sbatch->add_option("--partition", options->partition, "The partition to run in");
  sbatch->add_option("--account", options->account, "The account to charge");
  sbatch->add_option("--max-restarts", options->max_restarts, "Restarts in a row with no new checkpoint")
      ->capture_default_str()
      ->check(count_from(0));
  sbatch->callback([source, options] { print_line(batch_script(*source, *options)); });
}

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
    add_model_commands(app, exit_code);
    add_aid_commands(app, exit_code);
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
