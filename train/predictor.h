#pragma once

#include <functional>

#include <lockstep/train/batch_queue.h>
#include <lockstep/train/consensus.h>
#include <lockstep/train/engine.h>

namespace lockstep {

/// Runs the model on every evaluation sample, and brings the predictions to the first rank.
class Predictor {
 public:
  /// Takes those of some consecutive samples. The calls come in any order.
  using Sink = std::function<void(int64_t first_sample, std::span<const float> predictions)>;

  explicit Predictor(Engine& engine);

  /// Of one sample's prediction.
  TensorSpec spec() const;

  /// All ranks call it. It ends early if the consensus halts them, and refuses a prediction that is not
  /// finite.
  void run(Consensus& consensus, const Sink& sink);

 private:
  /// How many of a rank's values are one sample's.
  struct Span {
    int64_t sample;
    int64_t values;
  };

  /// Whether they come for real tokens only. A sample's padding then gets zeros.
  bool is_by_token() const;
  void deliver(std::span<const Span> spans, std::span<const float> values, const Sink& sink) const;

  Engine& engine_;
  const BatchRoutine& routine_;
  BatchQueue queue_;
};

}  // namespace lockstep
