#pragma once

#include <vector>

// The order in which each stage of a pipeline does its work. A schedule is only data: stage_plan.h works
// out the transfers and the memory that any schedule needs.
namespace lockstep {

/// One pass of one micro-batch through one chunk of the model.
struct StageTask {
  bool is_backward = false;
  int chunk = 0;
  int micro_batch = 0;

  auto operator<=>(const StageTask&) const = default;
};

/// What a stage does without a word to its neighbours.
using Turn = std::vector<StageTask>;

/// Each stage's turns, in order.
using PipelineSchedule = std::vector<std::vector<Turn>>;

struct PipelineShape {
  int stages = 1;
  int interleave = 1;  ///< The chunks of each stage.
  int micro_batches = 1;
  /// Whether a stage asks for its next input before a backward. Collectives would have to queue behind that.
  bool receives_ahead = false;

  int chunks() const { return stages * interleave; }
};

/// One forward, one backward (1F1B). Stage s of P keeps P - s micro-batches in flight, and of M micro-batches
/// each stage idles for the time of P - 1. With V chunks a stage it is the interleaved schedule, which idles
/// for (P - 1) / V if P divides M, and keeps up to V P + P - 1 chunks in flight.
PipelineSchedule training_schedule(const PipelineShape& shape);

/// Forward only.
PipelineSchedule evaluation_schedule(const PipelineShape& shape);

}  // namespace lockstep
