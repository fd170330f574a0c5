#include <lockstep/launch/cli/commands.h>
#include <lockstep/tools/track/track.h>

namespace lockstep {

void add_track_command(CLI::App& app) {
  const auto request = std::make_shared<TrackRequest>();
  CLI::App& command = *app.add_subcommand("track", "Follow a run into Weights & Biases or MLflow")
                           ->footer(
                               "The tracker's own variables, such as MLFLOW_TRACKING_URI, say where it is.\n"
                               "Example: lockstep track runs/llama --to wandb");
  command.add_option("RUN", request->run, "A run folder, finished or not")->required();
  command.add_option("--to", request->to, "The tracker")
      ->required()
      ->transform(CLI::IsMember({"wandb", "mlflow"}, CLI::ignore_case));
  command.add_option("--project", request->project, "W&B's project or MLflow's experiment");
  command.add_option("--name", request->name, "The run's name there; by default the folder's");
  command.add_flag("--wait", request->waits, "Wait for a job that has not started yet");
  command.add_flag_callback(
      "--no-follow", [request] { request->follows = false; }, "Send what the folder holds now, and exit");
  command.callback([request] { track(*request); });
}

}  // namespace lockstep
