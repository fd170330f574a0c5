#pragma once

#include <array>
#include <cmath>
#include <span>
#include <vector>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/compiler/rank_program.h>

namespace lockstep {

/// The bytes that one rank sends in a step, by kind, if collectives go round a ring. Those of the host count
/// in both directions.
struct Traffic : std::array<double, 6> {
  enum Kind { tensor, data, pipeline, expert, context, host };
  static constexpr std::array kNames{"tensor", "data", "pipeline", "expert", "context", "host"};

  Traffic() : array{} {}
};

/// A rank's step as a list of durations. A kernel takes the longer of its products and its memory traffic,
/// and the streams overlap as far as the program's events let them.
struct StageTimes {
  static StageTimes of(const RankProgram& program, const Routine& calls, const Cluster& cluster);

  struct Item {
    double seconds = 0;
    std::optional<int> peer;  ///< The stage at the other end, if it is a transfer.
    int slot = 0;
    double until_collective = INFINITY;  ///< From its start until it first needs the link.
  };

  std::vector<Item> passes;
  double update_seconds = 0;
  double kernel_seconds = 0;
  double product_seconds = 0;  ///< In the matrix products that it could not do without.
  double adapter_seconds = 0;  ///< In LoRA's kernels.
  Traffic sent;
};

struct Estimate {
  /// Plays the stages against each other.
  static Estimate of(std::span<const StageTimes> stages);

  double step_seconds = 0;
  double kernel_seconds = 0;   ///< In which the average stage computes, and does not wait.
  double ideal_seconds = 0;    ///< If the stages shared those products evenly and did nothing else.
  double adapter_seconds = 0;  ///< Of the average stage.
  double bubble = 0;  ///< The share of the passes' time in which the average stage waits for another.
  Traffic sent;       ///< The most of each kind that any stage sends.
};

}  // namespace lockstep
