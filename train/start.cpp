#include <lockstep/core/activity.h>
#include <lockstep/core/log.h>
#include <lockstep/train/model_import.h>
#include <lockstep/train/start.h>

namespace lockstep {

void adopt_checkpoint(const Checkpoint& checkpoint, Experiment& experiment, const RunIdentity& identity) {
  Config& config = experiment.config;
  const RunIdentity& saved = checkpoint.manifest.identity;
  const Milestone& reached = checkpoint.manifest.milestone;
  // A longer run keeps the decay that it began with, so that the rate does not jump.
  if (const auto decay_steps = saved.find("schedule.decay_steps");
      decay_steps && !experiment.decay_steps_is_given) {
    config.resolve_decay_steps(std::stoll(*decay_steps));
    if (config.schedule.type != Schedule::Type::constant && *config.schedule.decay_steps < experiment.steps) {
      notice(
          fmt::format("the rate stays at schedule.min_lr from step {}, unless schedule.decay_steps is raised",
                      *decay_steps));
    }
  }
  check_same_run(saved, identity.with_config(config), checkpoint.path.string());

  if (config.train.steps ? *config.train.steps < reached.step : experiment.end_position < reached.position) {
    config.settings.section("train").refuse(config.train.steps ? "steps" : "epochs",
                                            fmt::format("{} is already past that", checkpoint.path.string()));
  }
  // The earlier job's last batch may have been short.
  if (config.train.epochs) {
    experiment.steps =
        reached.step + ceil_div(experiment.end_position - reached.position, config.train.batch_size);
  }
}

Milestone load_state(Replica& replica, const std::optional<Checkpoint>& checkpoint) {
  activity::begin("loading the weights");
  const Experiment& experiment = replica.experiment;
  const Optimizer& optimizer = *replica.program.optimizer();
  const auto buffers = replica.program.lasting_buffers();
  Milestone start{.update = optimizer.initial_state()};
  if (checkpoint) {
    for (size_t i = 0; i < buffers.size(); ++i)
      fill_buffer(replica, buffers[i], checkpoint->tensors(kTensorKinds[i]));
    start = checkpoint->manifest.milestone;
    start.update = optimizer.resumed_state(start.update);
  } else if (experiment.model_folder) {
    fill_buffer(replica, buffers[0], folder_weights(*experiment.model_folder, experiment));
  } else {
    fill_buffer(replica, buffers[0], fresh_weights(experiment.config.seed));
  }
  replica.executor.write(optimizer.state(), &start.update);
  return start;
}

void introduce(const Replica& replica, const std::optional<Checkpoint>& checkpoint) {
  const Experiment& experiment = replica.experiment;
  const BatchSplit& split = replica.program.step()->split;
  say("Model: " + experiment.description());
  say(fmt::format("Data:  {}; batches of {}, as {} x {} on a rank", experiment.train_data->description(),
                  split.global_rows, split.passes, split.micro_rows));
  say(fmt::format("Ranks: {}, each on {} with {:.1f} MiB of tensors", replica.program.layout().description(),
                  replica.executor.device().description(),
                  static_cast<double>(replica.program.program().arena_bytes) / (1 << 20)));
  if (checkpoint) say(fmt::format("Resuming from {}", checkpoint->path.string()));
}

}  // namespace lockstep
