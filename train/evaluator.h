#pragma once

#include <lockstep/train/batch_queue.h>
#include <lockstep/train/metrics.h>
#include <lockstep/train/replica.h>

namespace lockstep {

/// Measures the current weights on every evaluation sample exactly once.
class Evaluator {
 public:
  explicit Evaluator(Replica& replica);

  /// All ranks call it, and all get the result.
  Evaluation run();

 private:
  Replica& replica_;
  BatchQueue queue_;
};

}  // namespace lockstep
