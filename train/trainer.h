#pragma once

#include <chrono>
#include <optional>

#include <lockstep/train/evaluator.h>
#include <lockstep/train/progress.h>
#include <lockstep/train/run_folder.h>

namespace lockstep {

/// The training loop. Every rank runs one, and all take the same decisions from the same numbers.
class Trainer {
 public:
  Trainer(Replica& replica, RunFolder& folder);

  /// Trains to the end and writes the model.
  void run();

 private:
  using Clock = std::chrono::steady_clock;

  void start_fresh();
  void introduce() const;
  void submit(int64_t step, const Batch& batch);
  void finish_oldest_step();
  void judge_skipped_step(const UpdateState& update);
  void evaluate();
  int64_t samples_in(int64_t step) const;

  Replica& replica_;
  const Config& config_;
  RunFolder& folder_;
  int64_t end_position_;  // in the order of the samples
  BatchQueue queue_;
  std::optional<Evaluator> evaluator_;
  Progress progress_;

  int64_t finished_steps_ = 0;
  Clock::time_point last_step_ended_;
  float loss_scale_ = 1;
  int64_t skipped_in_a_row_ = 0;
  bool warned_of_empty_batch_ = false;
};

}  // namespace lockstep
