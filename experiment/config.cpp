#include <algorithm>
#include <cstdlib>

#include <fmt/ranges.h>
#include <strings.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/experiment/config.h>
#include <lockstep/experiment/hugging_face/adapter_import.h>

namespace lockstep {
namespace {

// Counts go into 32-bit fields, and times into 64-bit nanoseconds.
constexpr Bounds kCount = at_least(1).at_most(2147483647);
constexpr Bounds kStages = at_least(1).at_most(4096);
constexpr Seconds kLongestTime = std::chrono::days(36500);

Seconds to_duration(const Settings& settings, const Key& key, const std::string& text) {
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
  const Key steps = may_change_with_notice("steps", "The run's length. An override of it replaces `epochs`",
                                           "it or `epochs` is required");
  const Key epochs = may_change_with_notice("epochs", "The run's length, in passes over the data");
  if (const std::optional<std::string> length = settings.either(steps, epochs))
    (*length == "steps" ? train.steps : train.epochs) = settings.find<int64_t>(*length, kCount);
  train.batch_size = settings.get_unrecorded<int64_t>(
      about("batch_size", "Samples a step, over all ranks", "required"), 0, kCount);
  train.micro_batch_size = settings.find<int64_t>(
      may_change(
          "micro_batch_size",
          "A pass on a rank has room for so many of the longest samples. It changes memory and rounding only",
          "what fits"),
      kCount);
  train.allow_accumulation = settings.get_unrecorded<bool>(
      may_change(
          "allow_accumulation",
          "Lets a model that couples samples take a batch in several passes, which changes the result"),
      false);
  train.eval_every = settings.get<int64_t>(
      may_change("eval_every",
                 "Steps between evaluations. There is always one at the end; 0 means only that one"),
      train.eval_every, at_least(0));
  train.recompute = settings.choice<Recompute>(
      may_change("recompute", "Which activations backward makes again, to save memory"),
      {{"none", Recompute::none}, {"selective", Recompute::selective}, {"full", Recompute::full}},
      train.recompute);
  const Key time_limit =
      may_change("time_limit", "A duration, such as 3h50m, after which the run stops with a checkpoint");
  if (const std::optional<std::string> text = settings.find<std::string>(time_limit))
    train.time_limit = to_duration(settings, time_limit, *text);
  if (const auto from =
          find_name(settings, may_change("from",
                                         "A run or a checkpoint to branch from, with its optimizer's state, "
                                         "its step and its place in the data")))
    train.from = expand_home(*from);
  const Key skip_steps =
      may_change("skip_steps", "Steps whose batches are drawn and dropped, as in [1200, 1350-1360]");
  if (const auto items = settings.find<std::vector<std::string>>(skip_steps)) {
    const std::optional<StepSet> listed = StepSet::parse(fmt::to_string(fmt::join(*items, ",")));
    if (!listed) settings.refuse(skip_steps, "must list steps and ranges of them, as in [1200, 1350-1360]");
    train.skip_steps = *listed;
  }
  train.bitwise = settings.get_unrecorded<bool>(
      may_change_with_notice("bitwise",
                             "Whether the bits are the same at any number of replicas and any ZeRO stage"),
      false);
  if (train.bitwise && !train.micro_batch_size)
    settings.refuse_missing(
        "micro_batch_size",
        "Under train.bitwise the bits depend on it, and what fits would change with the ranks.");
  return train;
}

ParallelConfig read_parallel(const Settings& settings) {
  ParallelConfig parallel;
  const auto read = [&](int& value, const Key& key, Bounds bounds) {
    value = static_cast<int>(settings.get<int64_t>(key, value, bounds));
  };
  read(parallel.tensor, about("tensor", "The ranks that share each layer"), kCount);
  read(parallel.pipeline, about("pipeline", "The stages that share the layers"), kStages);
  read(parallel.interleave, about("interleave", "The chunks of layers on each stage"), kStages);
  read(parallel.context, about("context", "The ranks that share each sample's tokens"), kCount);
  read(parallel.expert, about("expert", "The replicas that share the experts of a mixture of experts"),
       kCount);
  read(
      parallel.zero,
      about("zero", "1 shards the optimizer state over the replicas, 2 the gradients too, 3 the weights too"),
      at_least(0).at_most(3));
  parallel.sequence = settings.get<bool>(
      about("sequence", "Whether a tensor group also shares the tokens between the layers' products"),
      parallel.sequence);
  parallel.slices = settings.find<int64_t>(
      about("slices",
            "A tensor group cuts a pass's tokens into so many, and computes one while another travels",
            "up to 4 on GPUs, and 1 on CPUs"),
      at_least(1).at_most(16));
  parallel.offload = settings.choice<Offload>(
      about("offload",
            "Keeps the optimizer's state in the host's memory, or the weights and the gradients too"),
      {{"none", Offload::none}, {"optimizer", Offload::optimizer}, {"all", Offload::all}}, parallel.offload);
  const Key bucket_size =
      about("bucket_size", "Of the gradients that are reduced together. Under ZeRO 3 a bucket is a layer");
  parallel.bucket_bytes = parse_size(settings.get<std::string>(bucket_size, "32MiB")).value_or(0);
  if (parallel.bucket_bytes == 0) {
    settings.refuse(bucket_size, "must be a size above 0, such as 512KiB, 32MiB or 25MB");
  }
  return parallel;
}

CheckpointConfig read_checkpoint(const Settings& settings) {
  CheckpointConfig checkpoint;
  checkpoint.every = settings.get<int64_t>(
      about("every", "Steps between checkpoints, or 0 for none by steps. There is always one at the end"),
      checkpoint.every, at_least(0));
  const Key interval = about("interval", "The longest time without a checkpoint, or `none`");
  if (const auto text = settings.get<std::string>(interval, "15m"); strcasecmp(text.c_str(), "none") != 0)
    checkpoint.interval = to_duration(settings, interval, text);
  checkpoint.keep = settings.get<int64_t>(about("keep", "How many of the newest are kept, besides the best"),
                                          checkpoint.keep, at_least(1));
  const Key shard_size =
      about("model_shard_size", "The most in one file of the run's model. Ranks share the files out");
  checkpoint.model_shard_bytes =
      parse_size(settings.get_unrecorded<std::string>(shard_size, "5GB")).value_or(0);
  if (checkpoint.model_shard_bytes == 0) settings.refuse(shard_size, "must be a size above 0, such as 5GB");
  return checkpoint;
}

FaultConfig read_faults(const Settings& settings) {
  FaultConfig faults;
  const Key timeout = about("timeout", "How long the job may make no progress before it ends");
  faults.timeout = to_duration(settings, timeout, settings.get<std::string>(timeout, "10m"));
  faults.on_nonfinite = settings.choice<OnNonfinite>(
      about("on_nonfinite", "On a NaN or an infinity, whether to skip the step's update or stop the run"),
      {{"skip", OnNonfinite::skip}, {"stop", OnNonfinite::stop}}, faults.on_nonfinite);
  faults.max_skipped = settings.get<int64_t>(
      about("max_skipped", "Skipped steps in a row before the run gives up"), faults.max_skipped, kCount);
  faults.detect_anomaly = settings.get<bool>(
      about("detect_anomaly", "Checks every op of every step, and stops at the first NaN or infinity"),
      faults.detect_anomaly);
  faults.on_spike = settings.choice<OnSpike>(
      about(
          "on_spike",
          "When the loss or the gradient norm jumps: whether to drop the update, or go back to a checkpoint"),
      {{"warn", OnSpike::warn}, {"skip", OnSpike::skip}, {"rollback", OnSpike::rollback}}, faults.on_spike);
  faults.max_rollbacks = settings.get_unrecorded<int64_t>(
      about("max_rollbacks", "In the whole run, before it gives up"), faults.max_rollbacks, kCount);
  faults.audit_every = settings.get_unrecorded<int64_t>(
      about("audit_every",
            "Steps between those that run twice, to find hardware that computes wrongly. 0 for none"),
      0, at_least(0));
  return faults;
}

CudaConfig read_cuda(const Settings& settings) {
  CudaConfig cuda;
  cuda.graphs = settings.get<bool>(about("graphs", "Replays steps as CUDA graphs"), cuda.graphs);
  cuda.cudnn_dropout = settings.get<bool>(about("cudnn_dropout",
                                                "Lets cuDNN run attention with dropout. It draws its own "
                                                "masks, so results then depend on the layout"),
                                          cuda.cudnn_dropout);
  const Key reserve =
      about("reserve", "The GPU memory that the budget leaves for NCCL, graphs and libraries");
  const std::optional<int64_t> bytes = parse_size(settings.get<std::string>(reserve, "2GiB"));
  if (!bytes) settings.refuse(reserve, "must be a size, such as 512MiB or 2GiB");
  cuda.reserve_bytes = *bytes;
  return cuda;
}

ProfileConfig read_profile(const Settings& settings, const FaultConfig& faults) {
  ProfileConfig profile;
  profile.steps = settings.get_unrecorded<int64_t>(about("steps", "Times each instruction of so many steps"),
                                                   profile.steps, at_least(0).at_most(100));
  profile.after =
      settings.get_unrecorded<int64_t>(about("after", "The steps that this job takes first, to warm up"),
                                       profile.after, at_least(0).at_most(kCount.high));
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

std::optional<std::string> find_name(const Settings& settings, const Key& key) {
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

void Config::resolve_precision(DType dtype, bool in_fp8) {
  precision = dtype;
  trains_in_fp8 = in_fp8;
  precision_is_open = false;
  settings.record<std::string>("precision", std::string(precision_name()));
}

DType automatic_precision(DeviceKind device, const Settings& model) {
  const Setting resolved = model.resolved();
  const Setting* type = resolved.find("model_type");
  const bool is_mlp = type != nullptr && type->text == "mlp";
  return device == DeviceKind::cuda && !is_mlp ? DType::bf16 : DType::f32;
}

Config read_config(const Settings& settings, Purpose purpose) {
  Config config{.settings = settings};
  config.output =
      expand_home(find_name(settings, may_change("output", "The run folder", "required")).value_or(""));
  config.seed = static_cast<uint64_t>(settings.get<int64_t>(
      about("seed", "Seeds the initial weights, dropout and the order of samples"), 0, at_least(0)));
  config.device = settings.choice<DeviceChoice>(
      may_change("device", "What the ranks run on"),
      {{"auto", DeviceChoice::automatic}, {"cpu", DeviceChoice::cpu}, {"cuda", DeviceChoice::cuda}},
      config.device);
  using Precision = std::optional<DType>;
  const auto precision = settings.choice<Precision>(
      about("precision",
            "Of activations and products. `auto` is bf16 on GPUs but for `mlp`, and fp32 on CPUs. `fp8` is "
            "bf16 but for the products of the blocks' layers in training. Master weights are always FP32"),
      {{"auto", std::nullopt},
       {"fp32", DType::f32},
       {"bf16", DType::bf16},
       {"fp16", DType::f16},
       {"fp8", DType::e4m3}},
      std::make_optional(Precision()));
  config.trains_in_fp8 = precision == DType::e4m3;
  config.precision = config.trains_in_fp8 ? DType::bf16 : precision.value_or(DType::f32);
  config.precision_is_open = !precision;
  config.model =
      settings.section(about("model", "The keys of a Hugging Face config.json, with transformers' defaults"));
  if (const Setting* loss = settings.as_written("loss");
      loss != nullptr && loss->kind == Setting::Kind::scalar)
    settings.refuse("loss", fmt::format("must be a mapping, as in {{type: {}}}", loss->text));
  config.loss = settings.section(about("loss", "Each is PyTorch's, with the mean over the global batch"));
  const Settings finetune = settings.section(about("finetune", "Trains part of a model"));
  inherit_from_adapter(finetune);
  config.tuning = Tuning::read(finetune);
  config.data = read_data(settings.section(
      about("data", "The HDF5 files, and how they are read. A key for another kind of model is refused")));
  config.train = read_train(settings.section(about("train", "The length of the run and of its batches")));
  config.optimizer =
      OptimizerConfig::read(settings.section(about("optimizer", "How gradients change the weights")));
  config.schedule = Schedule::read(settings.section(may_change_with_notice(
      "schedule", "The learning rate over the run. A type ignores the keys that it does not use")));
  config.parallel = read_parallel(settings.section(
      may_change("parallel",
                 "The layout. The ranks divided by `tensor` and `pipeline` are the data-parallel replicas")));
  config.checkpoint =
      read_checkpoint(settings.section(may_change("checkpoint", "What the same command resumes from")));
  config.faults = read_faults(
      settings.section(may_change("faults", "What happens when a rank hangs or a number is not finite")));
  config.cuda = read_cuda(settings.section(may_change("cuda", "For GPUs only")));
  config.profile = read_profile(
      settings.section(may_change("profile", "A trace of all ranks, and a table of the time by op")),
      config.faults);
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
