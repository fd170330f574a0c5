#include <lockstep/compiler/plan/slow_routes.h>
#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/experiment/hugging_face/adapter_import.h>
#include <lockstep/experiment/hugging_face/weight_source.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/start.h>
#include <lockstep/train/weights.h>

namespace lockstep {
namespace {

void give_notice_of_fresh_head(const std::filesystem::path& folder, const ModelOutline& model) {
  const std::vector<LogicalTensor> head = fresh_head(folder, model);
  std::string names;
  for (const LogicalTensor& tensor : head) names += (names.empty() ? "" : ", ") + tensor.name;
  if (!head.empty())
    notice(fmt::format("{} has no such head, so these are initialised fresh: {}", folder.string(), names));
}

void take_precision(const std::optional<std::string>& name, Config& config) {
  if (config.precision_is_open && name == "fp8") config.resolve_precision(DType::bf16, /*in_fp8=*/true);
  for (const DType dtype : kPrecisions) {
    if (config.precision_is_open && name == name_of(dtype)) config.resolve_precision(dtype);
  }
}

void check_steps_that_are_past(const Checkpoint& checkpoint, const Config& config) {
  const RunIdentity& saved = checkpoint.manifest.identity;
  const TrainState& reached = checkpoint.manifest.train_state;
  const Settings train = config.settings.section("train");
  const StepSet skipped = StepSet::parse(saved.find("train.skip_steps").value_or("")).value_or(StepSet());
  const Range past{reached.branch_step + 1, reached.step - reached.branch_step};
  if (const auto step = config.train.skip_steps.first_difference(skipped, past)) {
    train.refuse(
        "skip_steps",
        fmt::format(
            "step {} is past, and {} in this list then. `lockstep rewind {} --before {}` takes it back",
            *step, skipped.contains(*step) ? "was" : "was not", config.output.string(), *step));
  }
  const std::optional<std::string> size = saved.find("train.micro_batch_size");
  if (config.train.bitwise && saved.find("train.bitwise") == "true" &&
      size != std::to_string(*config.train.micro_batch_size))
    train.refuse("micro_batch_size", fmt::format("the bits of this bitwise run depend on it, and it was {}",
                                                 size.value_or("unset")));
}

}  // namespace

void check_rate_after_decay(const Experiment& experiment, const std::string& length) {
  const Schedule& schedule = experiment.config.schedule;
  if (!schedule.ends_at_decay_steps() || *schedule.decay_steps >= experiment.steps) return;
  const bool is_cycle = schedule.type == Schedule::Type::one_cycle;
  if (!is_cycle && schedule.min_lr > 0) {
    notice(
        fmt::format("the rate stays at schedule.min_lr from step {}, unless schedule.decay_steps is raised",
                    *schedule.decay_steps));
    return;
  }
  experiment.config.settings.section("train").refuse(
      length, fmt::format("the rate is {} from step {} on, so later steps would learn nothing. Set "
                          "schedule.decay_steps={} to stretch the schedule{}",
                          is_cycle ? "next to 0" : "0", *schedule.decay_steps, experiment.steps,
                          is_cycle ? "" : ", or schedule.min_lr to go on at that rate"));
}

void adopt_precision(const Checkpoint& checkpoint, Config& config) {
  take_precision(checkpoint.manifest.identity.find("precision"), config);
}

void adopt_precision_of_run(Config& config) {
  const RunFolder run(config.output, /*writes=*/false);
  const bool has_results = run.checkpoints().holds_any() || has_finished(run.path());
  if (config.precision_is_open && has_results && exists(run.config()))
    take_precision(load_yaml(run.config(), {}).find<std::string>("precision"), config);
}

// An earlier job's last batch may have been short.
void count_steps_from(const TrainState& reached, Experiment& experiment) {
  const TrainConfig& train = experiment.config.train;
  if (!train.epochs) return;
  if (!reached.origin.sources.empty())
    experiment.end_position += reached.origin.position - reached.origin.sources[0].taken;
  experiment.steps = reached.step + ceil_div(experiment.end_position - reached.position, train.batch_size);
}

std::vector<std::string> adopt_checkpoint(const Checkpoint& checkpoint, Experiment& experiment,
                                          const RunIdentity& identity) {
  Config& config = experiment.config;
  const RunIdentity& saved = checkpoint.manifest.identity;
  const TrainState& reached = checkpoint.manifest.train_state;
  adopt_precision(checkpoint, config);
  // A longer run keeps the decay that it began with, so that the rate does not jump.
  if (const auto decay_steps = saved.find("schedule.decay_steps");
      decay_steps && !experiment.decay_steps_is_given)
    config.resolve_decay_steps(std::stoll(*decay_steps));
  const RunIdentity now = identity.with_config(config);
  std::vector<std::string> changes =
      check_same_run(saved, now, config.settings.notes(), checkpoint.path.string());

  check_steps_that_are_past(checkpoint, config);
  count_steps_from(reached, experiment);
  const std::string length = config.train.steps ? "steps" : "epochs";
  if (config.train.steps ? *config.train.steps < reached.step : experiment.end_position < reached.position)
    config.settings.section("train").refuse(length,
                                            fmt::format("{} is already past that", checkpoint.path.string()));
  if (saved.find("train." + length) != now.find("train." + length) && experiment.steps > reached.step)
    check_rate_after_decay(experiment, length);
  return changes;
}

WeightSource weights_of(const Experiment& experiment, const std::optional<Checkpoint>& checkpoint) {
  const bool is_final = experiment.purpose != Purpose::train;
  const std::optional<std::filesystem::path>& folder = experiment.model_folder;
  const uint64_t seed = experiment.config.seed;
  if (!checkpoint) return with_adapter(starting_weights(folder, seed, experiment.model), experiment.model);
  return with_frozen_weights(is_final ? checkpoint->final_weights() : checkpoint->tensors(kWeightKind),
                             folder, seed, experiment.model);
}

std::string check_frozen_weights(const Experiment& experiment, const std::optional<Checkpoint>& checkpoint,
                                 const World& world) {
  activity::begin("taking the fingerprint of the frozen weights");
  const std::string saved =
      world.broadcast(checkpoint && world.is_first() ? checkpoint->metadata().frozen_fingerprint : "");
  std::string fingerprint = frozen_fingerprint(experiment.model_folder, experiment.config.seed,
                                               experiment.model, world.team(), saved);
  if (!checkpoint || fingerprint.empty() || fingerprint == saved) return fingerprint;
  fail(Category::data,
       "the frozen weights are not those that {} was trained on\n"
       "A checkpoint does not hold them, so model.from must name the folder that the run started from.",
       checkpoint->path.string());
}

ModelMetadata metadata_for(const Experiment& experiment, const std::optional<Checkpoint>& checkpoint) {
  ModelMetadata metadata = ModelMetadata::of(experiment);
  // The folder that the run started from may be gone.
  if (!checkpoint || experiment.model_folder) return metadata;
  if (const ModelMetadata saved = checkpoint->metadata(); saved.base) {
    metadata.base = saved.base;
    metadata.tokenizer = saved.tokenizer;
    metadata.generation = saved.generation;
    metadata.side_files = saved.side_files;
    metadata.carried_fingerprint = saved.carried_fingerprint;
  }
  return metadata;
}

TrainState load_state(Engine& engine, const std::optional<Checkpoint>& checkpoint) {
  activity::begin("loading the weights");
  const Experiment& experiment = engine.experiment;
  const Optimizer& optimizer = *engine.program.optimizer();
  if (!checkpoint && experiment.model_folder)
    give_notice_of_fresh_head(*experiment.model_folder, experiment.model);
  const WeightSource weights = weights_of(experiment, checkpoint);
  const Team team = checkpoint ? engine.world.team() : Team();
  fill_weights(engine, weights, team);
  std::map<std::string, WeightSource> sources;
  if (!checkpoint)
    sources[std::string(kAverageKind)] = weights;  // the optimizer's other state starts as zeros
  for (const LastingPart& part : optimizer.lasting()) {
    if (part.kind == kWeightKind) continue;
    WeightSource& source = sources[part.kind];
    if (!source && checkpoint) source = checkpoint->tensors(part.kind);
    if (source) fill_bucket(engine.executor, *part.store, part.index, {part.own}, source, team);
  }

  TrainState start = checkpoint ? checkpoint->manifest.train_state : TrainState();
  start.update = checkpoint ? optimizer.resumed_state(start.update) : optimizer.initial_state();
  for (const StateRef& state : optimizer.group_states()) engine.executor.write(state, &start.update);
  return start;
}

void introduce(const Engine& engine, const std::optional<Checkpoint>& checkpoint) {
  const Experiment& experiment = engine.experiment;
  const BatchSplit& split = engine.program.step()->split;
  say("Model: " + experiment.description());
  say(fmt::format("Data:  {}; batches of {}, as {} on a rank", experiment.train_data->description(),
                  split.global_rows(), split.description()));
  say(fmt::format("Ranks: {}, each on {} with {:.1f} MiB of tensors", engine.program.layout().description(),
                  engine.executor.device().description(),
                  static_cast<double>(engine.program.program().arena_bytes) / (1 << 20)));
  if (engine.program.layout().parallel.tensor > 1 && !experiment.model.is_tensor_parallel)
    warn("this model has no layer that a tensor group can share, so parallel.tensor only repeats its work");
  const Target& target = engine.program.target();
  Hardware hardware =
      target.kind == DeviceKind::cuda ? Hardware::gpus()[0] : Hardware::cpu(target.threads, 0);
  hardware.target = target;
  for (const SlowRoute& route : slow_routes_of(engine.program, experiment, hardware))
    say("Slow:  " + route.description);
  if (checkpoint) say(fmt::format("Resuming from {}", checkpoint->path.string()));
}

}  // namespace lockstep
