#pragma once

#include <functional>

#include <lockstep/train/batch_queue.h>
#include <lockstep/train/consensus.h>
#include <lockstep/train/replica.h>

namespace lockstep {

/// Runs the model on every evaluation sample, and brings the predictions to the first rank in order.
class Predictor {
 public:
  /// Takes those of some consecutive samples.
  using Sink = std::function<void(int64_t first_sample, std::span<const float> predictions)>;

  explicit Predictor(Replica& replica);

  /// Of one sample's prediction.
  TensorSpec spec() const;

  /// All ranks call it. It ends early if the consensus halts them, and refuses a prediction that is not
  /// finite.
  void run(Consensus& consensus, const Sink& sink);

 private:
  Replica& replica_;
  const BatchRoutine& routine_;
  BatchQueue queue_;
};

}  // namespace lockstep
