#pragma once

#include <span>
#include <vector>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/compiler/rank_program.h>

namespace lockstep {

/// The bytes that one rank sends in a step, if collectives go round a ring.
struct Traffic {
  double tensor = 0;
  double data = 0;
  double pipeline = 0;
  double expert = 0;
};

/// A rank's step as a list of durations. A kernel takes the longer of its products and its memory traffic,
/// and the two streams overlap as far as the program's events let them.
struct StageTimes {
  static StageTimes of(const RankProgram& program, const Routine& calls, const Cluster& cluster);

  struct Item {
    double seconds = 0;
    std::optional<int> peer;  ///< The stage at the other end, if it is a transfer.
  };

  std::vector<Item> passes;
  double update_seconds = 0;
  double product_seconds = 0;  ///< In the matrix products that it could not do without.
  double adapter_seconds = 0;  ///< In LoRA's kernels.
  Traffic sent;
};

struct Estimate {
  /// Plays the stages against each other.
  static Estimate of(std::span<const StageTimes> stages);

  double step_seconds = 0;
  double ideal_seconds = 0;    ///< If the stages shared those products evenly and did nothing else.
  double adapter_seconds = 0;  ///< Of the average stage.
  double bubble = 0;  ///< The share of the passes' time in which the average stage waits for another.
  Traffic sent;       ///< The most of each kind that any stage sends.
};

}  // namespace lockstep
