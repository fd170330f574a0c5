#include <algorithm>
#include <cstdlib>

#include <lockstep/core/error.h>
#include <lockstep/core/settings_tree.h>
#include <lockstep/train/config.h>
#include <lockstep/train/config_units.h>

namespace lockstep {
namespace {

// Counts go into 32-bit fields, and times into 64-bit nanoseconds.
constexpr Bounds kCount = at_least(1).at_most(2147483647);
constexpr Bounds kStages = at_least(1).at_most(4096);
constexpr Seconds kLongestTime = std::chrono::days(36500);

Seconds to_duration(const Settings& settings, std::string_view key, const std::string& text) {
  const std::optional<Seconds> duration = parse_duration(text);
  if (!duration && text.find(':') != std::string::npos) {
    settings.refuse(key, "a time with colons is ambiguous: give units, as in 10m, 10h or 3h50m");
  }
  if (!duration) settings.refuse(key, "must be a duration, such as 90s, 10m, 1.5h or 3h50m");
  if (*duration <= Seconds(0) || *duration > kLongestTime) {
    settings.refuse(key, "must be longer than 0 and at most 100 years");
  }
  return *duration;
}

TrainConfig read_train(const Settings& settings) {
  TrainConfig train;
  const std::optional<std::string> length = settings.either("steps", "epochs");
  if (length) (*length == "steps" ? train.steps : train.epochs) = settings.find<int64_t>(*length, kCount);
  train.batch_size = settings.find<int64_t>("batch_size", kCount).value_or(0);
  train.micro_batch_size = settings.find<int64_t>("micro_batch_size", kCount);
  train.allow_accumulation = settings.find<bool>("allow_accumulation").value_or(false);
  train.eval_every = settings.get<int64_t>("eval_every", train.eval_every, at_least(0));
  train.recompute = settings.choice<Recompute>(
      "recompute",
      {{"none", Recompute::none}, {"selective", Recompute::selective}, {"full", Recompute::full}},
      train.recompute);
  if (const std::optional<std::string> text = settings.find<std::string>("time_limit")) {
    train.time_limit = to_duration(settings, "time_limit", *text);
  }
  return train;
}

ParallelConfig read_parallel(const Settings& settings) {
  ParallelConfig parallel;
  parallel.tensor = static_cast<int>(settings.get<int64_t>("tensor", parallel.tensor, kCount));
  parallel.pipeline = static_cast<int>(settings.get<int64_t>("pipeline", parallel.pipeline, kStages));
  parallel.interleave = static_cast<int>(settings.get<int64_t>("interleave", parallel.interleave, kStages));
  parallel.zero = static_cast<int>(settings.get<int64_t>("zero", parallel.zero, at_least(0).at_most(3)));
  parallel.sequence = settings.get<bool>("sequence", parallel.sequence);
  parallel.bucket_bytes = parse_size(settings.get<std::string>("bucket_size", "32MiB")).value_or(0);
  if (parallel.bucket_bytes == 0) {
    settings.refuse("bucket_size", "must be a size above 0, such as 512KiB, 32MiB or 25MB");
  }
  return parallel;
}

CheckpointConfig read_checkpoint(const Settings& settings) {
  CheckpointConfig checkpoint;
  checkpoint.every = settings.get<int64_t>("every", checkpoint.every, at_least(0));
  checkpoint.keep = settings.get<int64_t>("keep", checkpoint.keep, at_least(1));
  return checkpoint;
}

FaultConfig read_faults(const Settings& settings) {
  FaultConfig faults;
  faults.timeout = to_duration(settings, "timeout", settings.get<std::string>("timeout", "10m"));
  faults.on_nonfinite = settings.choice<OnNonfinite>(
      "on_nonfinite", {{"skip", OnNonfinite::skip}, {"stop", OnNonfinite::stop}}, faults.on_nonfinite);
  faults.max_skipped = settings.get<int64_t>("max_skipped", faults.max_skipped, kCount);
  faults.detect_anomaly = settings.get<bool>("detect_anomaly", faults.detect_anomaly);
  return faults;
}

CudaConfig read_cuda(const Settings& settings) {
  CudaConfig cuda;
  cuda.graphs = settings.get<bool>("graphs", cuda.graphs);
  cuda.cudnn_dropout = settings.get<bool>("cudnn_dropout", cuda.cudnn_dropout);
  const std::optional<int64_t> reserve = parse_size(settings.get<std::string>("reserve", "2GiB"));
  if (!reserve) settings.refuse("reserve", "must be a size, such as 512MiB or 2GiB");
  cuda.reserve_bytes = *reserve;
  return cuda;
}

ProfileConfig read_profile(const Settings& settings, const FaultConfig& faults) {
  ProfileConfig profile;
  profile.steps = settings.find<int64_t>("steps", at_least(0).at_most(100)).value_or(profile.steps);
  profile.after = settings.find<int64_t>("after", at_least(0).at_most(kCount.high)).value_or(profile.after);
  if (profile.steps > 0 && faults.detect_anomaly)
    settings.refuse("steps",
                    "faults.detect_anomaly stops after each instruction, so the times would mean nothing");
  return profile;
}

void check_combinations(const ParallelConfig& parallel, const Settings& settings) {
  if (parallel.sequence && parallel.tensor == 1) {
    settings.refuse("sequence",
                    "it shares tokens among the ranks of a tensor group, and parallel.tensor is 1");
  }
  if (parallel.interleave > 1 && parallel.pipeline == 1) {
    settings.refuse("interleave",
                    "it gives each stage of a pipeline several chunks, and parallel.pipeline is 1");
  }
}

/// Runs after the check for unknown keys, so that a misspelt key is reported and not what follows from it.
void check_for_training(const Config& config) {
  const Settings train = config.settings.section("train");
  if (config.output.empty()) config.settings.refuse_missing("output", "It names the run folder.");
  check_data_for_training(config.data, config.settings);
  if (!config.train.steps && !config.train.epochs) train.refuse_missing("steps", "Or give train.epochs.");
  if (config.train.batch_size == 0) {
    train.refuse_missing("batch_size", "It is the number of samples in a step, over all ranks.");
  }
  if (config.schedule.type == Schedule::Type::plateau &&
      (config.data.eval.empty() || config.train.eval_every == 0))
    config.settings.section("schedule")
        .refuse("type", "it follows the evaluation loss, and so needs data.eval and train.eval_every");
  if (config.schedule.type != Schedule::Type::constant && config.schedule.min_lr > config.optimizer.lr) {
    config.settings.section("schedule")
        .refuse("min_lr", fmt::format("must be at most optimizer.lr, which is {}", config.optimizer.lr));
  }
}

}  // namespace

std::optional<std::string> find_name(const Settings& settings, std::string_view key) {
  std::optional<std::string> name = settings.find<std::string>(key);
  if (name && name->empty()) settings.refuse(key, "must not be empty");
  return name;
}

std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

void Config::resolve_decay_steps(int64_t step) {
  schedule.decay_steps = step;
  settings.section("schedule").record<int64_t>("decay_steps", step);
}

void Config::resolve_micro_batch_size(int64_t samples) {
  train.micro_batch_size = samples;
  settings.section("train").record<int64_t>("micro_batch_size", samples);
}

Config read_config(const Settings& settings, Purpose purpose) {
  Config config{.settings = settings};
  config.output = expand_home(find_name(settings, "output").value_or(""));
  config.seed = static_cast<uint64_t>(settings.get<int64_t>("seed", 0, at_least(0)));
  config.device = settings.choice<DeviceChoice>(
      "device", {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
      config.device);
  config.precision = settings.choice<DType>(
      "precision", {{"fp32", DType::f32}, {"bf16", DType::bf16}, {"fp16", DType::f16}}, config.precision);
  config.model = settings.section("model");
  if (const Setting* loss = settings.as_written("loss");
      loss != nullptr && loss->kind == Setting::Kind::scalar)
    settings.refuse("loss", fmt::format("must be a mapping, as in {{type: {}}}", loss->text));
  config.loss = settings.section("loss");
  config.tuning = Tuning::read(settings.section("finetune"));
  config.data = read_data(settings.section("data"));
  config.train = read_train(settings.section("train"));
  config.optimizer = OptimizerConfig::read(settings.section("optimizer"));
  config.schedule = Schedule::read(settings.section("schedule"));
  config.parallel = read_parallel(settings.section("parallel"));
  config.checkpoint = read_checkpoint(settings.section("checkpoint"));
  config.faults = read_faults(settings.section("faults"));
  config.cuda = read_cuda(settings.section("cuda"));
  config.profile = read_profile(settings.section("profile"), config.faults);
  settings.check_unknown();
  check_combinations(config.parallel, settings.section("parallel"));
  if (purpose == Purpose::train) {
    check_for_training(config);
  } else if (config.data.eval.empty()) {
    settings.section("data").refuse_missing("eval", purpose == Purpose::evaluate
                                                        ? "It names the files to evaluate on."
                                                        : "It names the files to predict for.");
  }
  return config;
}

}  // namespace lockstep
