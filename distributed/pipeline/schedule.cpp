#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/distributed/pipeline/schedule.h>

namespace lockstep {
namespace {

// A stage takes a wave of as many micro-batches as there are stages through each of its chunks in turn. The
// last wave is filled up with micro-batches that do not exist.
std::vector<StageTask> tasks_of(int stage, const PipelineShape& shape, bool is_backward) {
  std::vector<StageTask> tasks;
  for (int wave = 0; wave < shape.micro_batches; wave += shape.stages) {
    for (int i = 0; i < shape.interleave; ++i) {
      const int chunk = (is_backward ? shape.interleave - 1 - i : i) * shape.stages + stage;
      for (int j = 0; j < shape.stages; ++j) tasks.push_back({is_backward, chunk, wave + j});
    }
  }
  return tasks;
}

void drop_fillers(std::vector<Turn>& turns, const PipelineShape& shape) {
  for (Turn& turn : turns)
    std::erase_if(turn, [&](const StageTask& task) { return task.micro_batch >= shape.micro_batches; });
  std::erase(turns, Turn());
}

}  // namespace

PipelineSchedule training_schedule(const PipelineShape& shape) {
  PipelineSchedule schedule(shape.stages);
  for (int stage = 0; stage < shape.stages; ++stage) {
    const std::vector<StageTask> forward = tasks_of(stage, shape, false);
    const std::vector<StageTask> backward = tasks_of(stage, shape, true);
    // Interleaved stages take a forward and a backward in one turn, so each needs a lead of two on the next.
    const bool in_pairs = shape.interleave > 1;
    const int later_stages = shape.stages - 1 - stage;
    const size_t lead = in_pairs ? 2 * later_stages + shape.chunks() - shape.stages : later_stages;

    std::vector<Turn>& turns = schedule[stage];
    for (size_t i = 0; i < forward.size() + lead; ++i) {
      turns.push_back(i < forward.size() ? Turn{forward[i]} : Turn());
      if (i < lead) continue;
      (in_pairs ? turns.back() : turns.emplace_back()).push_back(backward[i - lead]);
    }
    drop_fillers(turns, shape);
  }
  return schedule;
}

PipelineSchedule evaluation_schedule(const PipelineShape& shape) {
  PipelineSchedule schedule(shape.stages);
  for (int stage = 0; stage < shape.stages; ++stage) {
    for (const StageTask& task : tasks_of(stage, shape, false)) schedule[stage].push_back({task});
    drop_fillers(schedule[stage], shape);
  }
  return schedule;
}

}  // namespace lockstep
