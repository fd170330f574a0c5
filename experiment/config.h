#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/base/clock.h>
#include <lockstep/core/base/dtype.h>
#include <lockstep/core/graph/kernel.h>
#include <lockstep/core/passes/recompute.h>
#include <lockstep/core/settings/settings.h>
#include <lockstep/experiment/data_config.h>
#include <lockstep/experiment/step_set.h>
#include <lockstep/nn/tuning.h>
#include <lockstep/optim/optimizer_config.h>
#include <lockstep/optim/schedule.h>

namespace lockstep {

enum class Purpose { train, evaluate, predict };
enum class DeviceChoice { automatic, cpu, cuda };
enum class OnNonfinite { skip, stop };
enum class OnSpike { warn, skip, rollback };

struct TrainConfig {
  std::optional<int64_t> steps;  ///< Exactly one of `steps` and `epochs` is set.
  std::optional<int64_t> epochs;
  int64_t batch_size = 0;                   ///< Samples a step, over all ranks; 0 if an evaluation has none.
  std::optional<int64_t> micro_batch_size;  ///< Samples a pass, on one rank.
  bool allow_accumulation = false;          ///< For a model that couples samples.
  int64_t eval_every = 0;                   ///< 0 for only at the end.
  Recompute recompute = Recompute::none;
  std::optional<Seconds> time_limit;
  std::optional<std::filesystem::path> from;  ///< The run or the checkpoint that this is a branch of.
  StepSet skip_steps;
  bool bitwise = false;
};

/// What lives in the host's memory: nothing, the optimizer's state, or also the weights and the gradients.
enum class Offload { none, optimizer, all };

struct ParallelConfig {
  int tensor = 1;
  bool sequence = false;
  int pipeline = 1;
  int interleave = 1;  ///< The chunks of the model on each stage.
  int context = 1;
  int expert = 1;
  int zero = 0;
  std::optional<int> slices;  ///< See choose_slices.
  Offload offload = Offload::none;
  int64_t bucket_bytes = int64_t{32} << 20;
};

struct CheckpointConfig {
  int64_t every = 0;  ///< 0 for none by steps.
  std::optional<Seconds> interval;
  int64_t keep = 3;
  int64_t model_shard_bytes = 0;
};

struct FaultConfig {
  Seconds timeout = std::chrono::minutes(10);
  OnNonfinite on_nonfinite = OnNonfinite::skip;
  int64_t max_skipped = 20;  ///< Skipped steps in a row before giving up.
  bool detect_anomaly = false;
  OnSpike on_spike = OnSpike::warn;
  int64_t max_rollbacks = 10;
  int64_t audit_every = 0;
};

struct CudaConfig {
  bool graphs = true;
  bool cudnn_dropout = false;
  int64_t reserve_bytes = 0;  ///< Left free for NCCL, CUDA graphs and the libraries' kernels.
};

struct ProfileConfig {
  int64_t steps = 0;  ///< 0 for no profile.
  int64_t after = 3;  ///< Steps of this job, to warm up.
};

/// A run's config, checked and typed. docs/reference/keys.md explains each key.
struct Config {
  std::filesystem::path output;
  uint64_t seed = 0;
  DeviceChoice device = DeviceChoice::automatic;
  DType precision = DType::f32;
  bool trains_in_fp8 = false;      ///< Its layers' products do. All else is in `precision`, which is BF16.
  bool precision_is_open = false;  ///< It is `auto`, and still to be resolved.
  Tuning tuning;
  Settings model;  ///< Not yet read: the model reads it and checks it for unknown keys.
  Settings loss;   ///< Likewise.
  DataConfig data;
  TrainConfig train;
  OptimizerConfig optimizer;
  Schedule schedule;
  ParallelConfig parallel;
  CheckpointConfig checkpoint;
  FaultConfig faults;
  CudaConfig cuda;
  ProfileConfig profile;

  /// The whole tree, `model` included: for `to_yaml`, and to `refuse` a key that proves wrong later.
  Settings settings;

  /// These set values that only the trainer can work out, here and in the resolved tree.
  void resolve_decay_steps(int64_t step);
  void resolve_micro_batch_size(int64_t samples);
  void resolve_precision(DType dtype, bool in_fp8 = false);

  std::string_view precision_name() const { return trains_in_fp8 ? "fp8" : name_of(precision); }
};

/// What `precision: auto` means. An MLP's inputs are measurements, which BF16 would round to two or three
/// digits.
DType automatic_precision(DeviceKind device, const Settings& model);

/// Throws a `config` error for an unknown key, a missing one or a bad value. Evaluation needs fewer keys.
Config read_config(const Settings& settings, Purpose purpose = Purpose::train);

/// The key's text, which must not be empty.
std::optional<std::string> find_name(const Settings& settings, const Key& key);

/// Replaces a leading `~/`, which the shell does not in a file or in `data.train=~/x`.
std::string expand_home(const std::string& path);

}  // namespace lockstep
