#pragma once

#include <lockstep/distributed/pipeline/schedule.h>

namespace lockstep {

/// All that one stage does for a batch, in order.
struct StagePlan {
  struct Item {
    enum class Kind {
      receive,  ///< The task's input, from the chunk before it in its direction.
      compute,
      send,  ///< The task's result.
    };

    Kind kind;
    StageTask task;
    int slot = 0;  ///< Where the activations of its chunk and micro-batch wait.
  };

  std::vector<Item> items;
  int slots = 0;
};

/// Adds the transfers that the schedule implies, and gives out slots. All stages order their transfers by one
/// clock, so they cannot deadlock even though each transfer blocks both of its ends. A result stays with its
/// maker until the turn that needs it, and so needs no buffer of its own.
StagePlan stage_plan_of(int stage, const PipelineSchedule& schedule, const PipelineShape& shape);

}  // namespace lockstep
