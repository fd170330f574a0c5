#pragma once

#include <chrono>
#include <optional>
#include <queue>

#include <lockstep/train/audit.h>
#include <lockstep/train/evaluator.h>
#include <lockstep/train/model_flops.h>
#include <lockstep/train/profile/profiler.h>
#include <lockstep/train/run/checkpoint_writer.h>
#include <lockstep/train/run/progress.h>
#include <lockstep/train/run/rollbacks.h>

namespace lockstep {

/// What all ranks throw at once under `faults.on_spike: rollback`. The device may still be at work.
struct SpikeFound : std::exception {
  explicit SpikeFound(int64_t step) : step(step) {}

  int64_t step;
};

/// The training loop. Every rank runs one, and all take the same decisions from the same numbers.
class Trainer {
 public:
  /// The engine holds the state of `start`, which `is_saved` if it came from a checkpoint of this run.
  Trainer(Engine& engine, const TrainState& start, bool is_saved, RunFolder& folder,
          CheckpointWriter& checkpoints, Consensus& consensus, Rollbacks rollbacks = {});

  /// For a plateau schedule whose evaluation data has changed.
  void forget_best_loss() { plateau_ = {.cooldown_left = plateau_.cooldown_left, .cuts = plateau_.cuts}; }

  /// Trains to the end and writes the model, or else returns why it stopped. Either way it leaves a
  /// checkpoint.
  std::optional<StopReason> run();

 private:
  using Clock = std::chrono::steady_clock;

  void export_model();
  void check_that_it_has_learnt() const;
  Loader loader_from(int64_t position) const;
  const HostBatch* begin_step(int64_t step, Loader& loader);
  void take_step(int64_t step, const HostBatch& batch);
  bool is_dropped(int64_t step) const {
    return config_.train.skip_steps.contains(step) || rollbacks_.dropped.contains(step);
  }
  bool may_be_short(int64_t step) const { return step == experiment_.steps && config_.train.epochs; }
  OnSpike on_spike_at(int64_t step) const;
  bool judge_step();
  MicroBatch::Header header_of(int64_t step) const;
  void report_spike(const TrainState& before, int64_t samples) const;
  void submit(int64_t step, const HostBatch& batch, Inspector* inspector);
  void finish_oldest_step();
  void finish_all_steps();
  [[noreturn]] void explain_halt(int64_t step, int64_t position);
  bool evaluation_is_due(int64_t step) const;
  void evaluate();
  void follow_evaluation();
  double rate_of(int64_t step) const;
  void save();

  Engine& engine_;
  const Experiment& experiment_;
  const Config& config_;
  RunFolder& folder_;
  CheckpointWriter& checkpoints_;
  Consensus& consensus_;
  BatchQueue queue_;
  std::optional<Evaluator> evaluator_;
  std::optional<Auditor> auditor_;
  Rollbacks rollbacks_;
  Progress progress_;
  Profiler profiler_;
  ModelFlops flops_;

  TrainState reached_;  // the last step whose result the host has seen
  Plateau plateau_;     // for the steps after it
  int64_t saved_step_;
  bool has_just_resumed_;
  std::queue<StepMetrics> begun_;  // what is known of the steps that the device has yet to finish
  Clock::time_point last_step_ended_;
  Seconds step_time_{};
  Clock::time_point saved_at_;
  std::optional<double> checkpoint_stall_;
  bool warned_of_empty_batch_ = false;
};

}  // namespace lockstep
