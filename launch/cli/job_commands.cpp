#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/launch/cli/commands.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/launch/rank/probe.h>
#include <lockstep/launch/supervise/sbatch.h>
#include <lockstep/launch/supervise/supervisor.h>
#include <lockstep/tools/predict/predictions.h>
#include <lockstep/train/run/folder.h>

namespace lockstep {
namespace {

CLI::App* add_model_command(CLI::App& app, const std::string& name, const std::string& purpose,
                            ConfigSource& source) {
  CLI::App* command = app.add_subcommand(name, purpose);
  command->add_option("RUN_OR_CONFIG", source.file, "A run's folder, or the experiment's YAML file")
      ->required();
  command->add_option("OVERRIDES", source.overrides, "Settings that replace the config's, as key.path=value");
  return command;
}

/// A run stands for its own config, wherever it now lies, but without the layout that trained it.
ConfigSource config_of_run(ConfigSource source) {
  if (std::error_code absent; !std::filesystem::is_directory(source.file, absent)) return source;
  const RunFolder run(source.file, /*writes=*/false);
  if (!read_status(run.path()) || !exists(run.config())) {
    fail(Category::config,
         "{} is a folder, but not that of a run\nFor a model's folder, give a config that has it as "
         "model.from.",
         run.path().string());
  }
  const Setting output{.kind = Setting::Kind::scalar, .text = absolute(run.path()).string(), .quoted = true};
  source.overrides.insert(source.overrides.begin(),
                          {"output=" + to_yaml(output), "parallel=null", "train.micro_batch_size=null"});
  source.file = run.config();
  return source;
}

CLI::Option* add_min_ranks(CLI::App& command, std::optional<int>& least) {
  return command.add_option("--min-ranks", least, "Go on without hosts that fail, down to this many ranks")
      ->check(count_from(1));
}

// `launch` runs it on its hosts, and --help does not list it.
void add_probe_command(CLI::App& app) {
  const auto device = std::make_shared<DeviceChoice>(DeviceChoice::automatic);
  CLI::App& command = *app.add_subcommand("probe", "Say whether this host can run ranks")->group("");
  add_device(command, *device);
  command.callback([device] { answer_probe(*device); });
}

}  // namespace

void add_job_commands(CLI::App& app, int& exit_code) {
  const auto source = std::make_shared<ConfigSource>();
  add_config_command(app, "train", "Train a model, alone or under mpirun or srun", *source)
      ->footer("Example: mpirun -n 4 lockstep train experiment.yaml parallel.tensor=2")
      ->callback([source, &exit_code] { exit_code = run_train_job(*source); });
  add_model_command(app, "eval",
                    "Print the loss on data.eval as JSON, for the run's model or else model.from", *source)
      ->footer("Example: lockstep eval experiment.yaml data.eval=test.h5")
      ->callback([source, &exit_code] { exit_code = run_eval_job(config_of_run(*source)); });
  const auto output = std::make_shared<std::string>();
  add_model_command(app, "predict", "Write that model's outputs for data.eval, which needs no targets",
                    *source)
      ->footer("Example: lockstep predict runs/demo data.eval=new.h5 -o predictions.csv")
      ->callback(
          [source, output, &exit_code] { exit_code = run_predict_job(config_of_run(*source), *output); })
      ->add_option("-o,--output", *output,
                   "The file to write: CSV if its name ends in .csv, and otherwise HDF5")
      ->required();
}

void add_embed_command(CLI::App& app, int& exit_code) {
  const auto request = std::make_shared<EmbedRequest>();
  CLI::App& command = *app.add_subcommand("embed", "Write a vector for each line of a text file")
                           ->footer("Example: lockstep embed all-MiniLM-L6-v2 sentences.txt -o vectors.h5");
  command.add_option("MODEL_DIR", request->model, "A Hugging Face folder, or a finished run")->required();
  command.add_option("TEXT_FILE", request->texts, "UTF-8, with a text on each line")->required();
  command.add_option("-o,--output", request->output, "The HDF5 file to write")->required();
  command.add_option("--pooling", request->pooling,
                     "mean, cls or max; by default the folder's, or else mean");
  command.add_option("--prompt", request->prompt, "Goes before each line; by default the folder's");
  command
      .add_option("--max-length", request->max_length, "The most tokens of a line; by default the folder's")
      ->check(CLI::Range(1, 1 << 20));
  command
      .add_option("--batch-size", request->batch_size,
                  "Room for so many of the longest lines on a rank; by default what fits")
      ->check(CLI::Range(1, 1 << 20));
  add_precision(command, request->precision);
  add_device(command, request->device);
  command.callback([request, &exit_code] { exit_code = run_embed_job(*request); });
}

void add_doctor_command(CLI::App& app, int& exit_code) {
  const auto device = std::make_shared<DeviceChoice>(DeviceChoice::automatic);
  CLI::App& command = *app.add_subcommand("doctor", "Check versions, devices, binding, kernels and links")
                           ->footer("Example: mpirun -n 8 lockstep doctor");
  add_device(command, *device);
  command.callback([device, &exit_code] { exit_code = run_doctor_job(*device); });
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
  CLI::Option* min_ranks = add_min_ranks(*launch, options->min_ranks);
  // For the script of `sbatch`.
  launch->add_option("--srun-nodes", options->srun_nodes)->delimiter(',')->needs(min_ranks)->group("");
  launch->add_option("--program", options->program)->group("");
  add_probe_command(app);
  launch->callback([source, options, &exit_code] { exit_code = supervise(*source, *options); });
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
  add_hardware(*sbatch, options->hardware, options->device_memory);
  sbatch->add_option("--setup", options->setup, "A shell file that the script sources first, as for modules")
      ->check(CLI::ExistingFile);
  sbatch->add_option(
      "--container", options->container,
      "An image that has lockstep on its PATH: Apptainer's if it ends in .sif, and otherwise one for Pyxis");
  sbatch->add_option("--max-restarts", options->max_restarts, "Restarts in a row with no new checkpoint")
      ->capture_default_str()
      ->check(count_from(0));
  add_min_ranks(*sbatch, options->min_ranks);
  sbatch->callback([source, options] { print_line(batch_script(*source, *options)); });
}

}  // namespace lockstep
