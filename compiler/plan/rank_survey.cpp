#include <lockstep/compiler/plan/rank_survey.h>
#include <lockstep/core/base/activity.h>

namespace lockstep {

std::unique_ptr<RankProgram> RankSurvey::add(int rank, RankProgram::Sizes sizes) {
  activity::beat();
  auto program =
      std::make_unique<RankProgram>(experiment_, plan_.layout, rank, cluster_.hardware.target, sizes);
  const MemoryNeed need = MemoryNeed::of(*program, experiment_.config);
  const BatchRoutine& routine = *program->routines().front();
  if (need.peak() > plan_.memory.peak()) {
    plan_.fullest_rank = rank;
    plan_.memory = need;
    plan_.op_counts = OpCounts::of(program->program(), routine.calls);
    plan_.slow_routes = slow_routes_of(*program, experiment_, cluster_.hardware);
    plan_.fits = need.peak() <= cluster_.hardware.memory_bytes;
  }
  plan_.split = routine.split;
  plan_.typical = routine.typical;
  plan_.blocks_by_chunk = program->blocks_by_chunk();
  if (program->mesh().tensor.is_last())
    stages_[program->mesh().pipeline.index] = StageTimes::of(*program, routine.calls, cluster_);
  return program;
}

bool RankSurvey::add_alike(const RankProgram& program, int stage) {
  const int stages = plan_.layout.parallel.pipeline;
  const int shift = stage - program.mesh().pipeline.index;
  if (program.mesh().pipeline.index == 0 || stage == stages - 1) return false;
  const std::vector<ChunkSize>& sizes = program.chunk_sizes();
  for (int chunk = stage; chunk < std::ssize(sizes); chunk += stages) {
    if (sizes[chunk] != sizes[chunk - shift]) return false;
  }
  const BatchRoutine& routine = *program.routines().front();
  const Routine calls = routine.calls_in_the_order_of(stage);
  const auto last_slot = [](const Routine& list) { return std::ranges::max(list, {}, &Call::slot).slot; };
  if (last_slot(calls) > last_slot(routine.calls)) return false;
  stages_[stage] = StageTimes::of(program, calls, cluster_);
  for (StageTimes::Item& item : stages_[stage].passes) {
    if (item.peer) *item.peer += shift;
  }
  return true;
}

JobPlan RankSurvey::finish() {
  plan_.estimate = Estimate::of(stages_);
  return plan_;
}

}  // namespace lockstep
