#pragma once

#include <functional>
#include <memory>
#include <optional>

#include <lockstep/train/checkpoint/reader.h>
#include <lockstep/train/predictor.h>
#include <lockstep/train/run/lock.h>
#include <lockstep/train/run/rollbacks.h>
#include <lockstep/train/trainer.h>
#include <lockstep/train/weights.h>

namespace lockstep {

/// One rank's part of a run: it trains, evaluates or predicts. All ranks make the same calls.
///
/// All that it builds are members, which outlive an exception. Freeing GPU memory waits for collectives that
/// a failed job will never finish, so an error must be reported before anything is unwound.
class Run {
 public:
  /// Gives this rank its device, and connects that to the others'.
  using OpenBackend = std::function<Backend(DeviceChoice, const World&)>;

  Run(const World& world, Watchdog& watchdog, OpenBackend open_backend)
      : world_(world), watchdog_(watchdog), open_backend_(std::move(open_backend)) {}
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// Trains into the run folder, from its newest checkpoint on. Returns why it stopped early, if it did.
  std::optional<StopReason> train(Config config, StopTriggers triggers);

  Evaluation evaluate(Config config);

  /// Opens the experiment for the run's model, or else for `model.from`, and returns those weights.
  WeightSource open_model(Config config, Purpose purpose, Experiment::Data data);

  /// After that, gets ready to predict for the evaluation data, or for `data` in its place. It can be called
  /// again. Returns the spec of one sample's prediction.
  TensorSpec open_predictor(const WeightSource& weights, std::shared_ptr<const Dataset> data = {});
  void predict(const Predictor::Sink& sink);

  /// Opens this rank's device, unless it is open. All ranks call it.
  const Backend& open_device(DeviceChoice choice);

  const World& world() const { return world_; }
  const Experiment& experiment() const { return *experiment_; }

  /// Whether another start can succeed with nothing repaired, if need be with a smaller micro-batch.
  bool can_recover_from(const Error& error) const;

 private:
  /// `is_own` if the checkpoint is this run's, and not its trunk's.
  void start_from(const std::optional<Checkpoint>& checkpoint, bool is_own, uint32_t eval_data);
  Checkpoint roll_back(int64_t spike);
  void claim_folder();
  void claim_finished_folder(const std::optional<Checkpoint>& checkpoint);
  void open_experiment(Config config, Purpose purpose, Experiment::Data data,
                       const std::optional<Checkpoint>& checkpoint,
                       const std::optional<std::filesystem::path>& model = {});
  void open_engine(std::optional<int64_t> recorded_micro_batch = {});
  void set_aside(const std::vector<int64_t>& damaged_steps) const;

  const World& world_;
  Watchdog& watchdog_;
  OpenBackend open_backend_;
  bool is_training_ = false;
  std::optional<RunLock> lock_;
  std::shared_ptr<RunFolder> folder_;
  Rollbacks rollbacks_;
  Layout layout_;
  std::optional<Experiment> experiment_;
  Backend backend_;
  std::unique_ptr<RankProgram> program_;
  std::optional<Engine> engine_;
  std::optional<CheckpointWriter> checkpoints_;
  std::optional<Consensus> consensus_;
  std::optional<Trainer> trainer_;
  std::optional<Evaluator> evaluator_;
  std::optional<Predictor> predictor_;
};

}  // namespace lockstep
