#pragma once

#include <lockstep/train/batch_queue.h>
#include <lockstep/train/consensus.h>
#include <lockstep/train/engine.h>
#include <lockstep/train/run/metrics.h>

namespace lockstep {

/// Measures the current weights, or their average, on every evaluation sample exactly once.
class Evaluator {
 public:
  explicit Evaluator(Engine& engine);

  /// All ranks call it, and all get the result, or nothing if the consensus halts them first.
  std::optional<Evaluation> run(Consensus& consensus);

 private:
  struct Sums;

  /// Of all ranks. It adds this rank's side terms to those given.
  Sums run_on(const MixedSource& samples, Consensus& consensus, std::map<std::string, double>& side_terms);

  Engine& engine_;
  BatchQueue queue_;
};

}  // namespace lockstep
