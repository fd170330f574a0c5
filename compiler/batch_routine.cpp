#include <lockstep/compiler/batch_routine.h>

namespace lockstep {

BatchRoutine::BatchRoutine(BatchSplit split, PipelineShape pipeline, int stage, bool trains)
    : split(std::move(split)), pipeline_(pipeline), stage_(stage), trains_(trains) {}

const StagePlan& BatchRoutine::plan_for(size_t passes) const {
  if (const auto known = plans_.find(passes); known != plans_.end()) return known->second;
  PipelineShape shape = pipeline_;
  shape.micro_batches = narrow<int>(passes);
  return plans_[passes] =
             stage_plan_of(stage_, trains_ ? training_schedule(shape) : evaluation_schedule(shape), shape);
}

BatchRoutine::Key BatchRoutine::key_of(const Task& task) {
  return {task.size, task.item.kind, task.item.task.is_backward, task.item.task.chunk, task.accumulation};
}

BatchRoutine::Task BatchRoutine::task_of(const StagePlan::Item& item, std::span<const Work> passes) {
  const int pass = item.task.micro_batch;
  return {item, passes[pass].size, {pass == 0, pass + 1 == std::ssize(passes)}};
}

std::vector<BatchRoutine::Task> BatchRoutine::tasks_of(std::span<const Work> passes) const {
  std::vector<Task> tasks;
  for (const StagePlan::Item& item : plan_for(passes.size()).items) tasks.push_back(task_of(item, passes));
  return tasks;
}

void BatchRoutine::list_calls(std::span<const Work> passes, Routine& list) const {
  list.clear();
  for (const StagePlan::Item& item : plan_for(passes.size()).items) {
    const auto [is_backward, chunk, pass] = item.task;
    const bool computes = item.kind == StagePlan::Item::Kind::compute;
    if (computes && trains_ && !is_backward && chunk == last_chunk()) continue;  // its backward does that too
    list.push_back({sections_.at(key_of(task_of(item, passes))), pass, chunk, item.slot,
                    computes && (!is_backward || chunk == last_chunk()), passes[pass].targets});
  }
  if (update) list.push_back(*update);
}

Routine BatchRoutine::calls_in_the_order_of(int stage) const {
  BatchRoutine other(split, pipeline_, stage, trains_);
  other.update = update;
  for (const auto& [key, section] : sections_) {
    const auto [size, kind, is_backward, chunk, accumulation] = key;
    other.sections_[{size, kind, is_backward, chunk + stage - stage_, accumulation}] = section;
  }
  std::vector<Work> passes(typical.passes.size());
  for (const Call& call : pass_calls())
    passes[call.micro_batch] = {typical.passes[call.micro_batch].size, call.targets};
  other.list_calls(passes, other.calls);
  return std::move(other.calls);
}

int BatchRoutine::slots() const {
  if (!split.packing()) return plan_for(split.padded_passes()).slots;
  // Once a pipeline is full, its schedule repeats with every wave of as many passes as it has stages.
  const int64_t enough =
      std::min<int64_t>(split.global_rows(), int64_t{2} * (pipeline_.chunks() + pipeline_.stages));
  int slots = 0;
  for (int64_t passes = 1; passes <= std::max<int64_t>(enough, 3); ++passes)
    slots = std::max(slots, plan_for(passes).slots);
  return slots;
}

std::vector<std::vector<BatchRoutine::Work>> BatchRoutine::trials(int replica) const {
  std::vector<std::vector<Work>> lists;
  if (!split.packing()) {
    lists.emplace_back();
    for (const Pass& pass : typical.passes) lists[0].push_back({pass.size});
    return lists;
  }
  const int sizes = narrow<int>(split.sizes().size());
  const auto nth = [&](int n) { return Work{(n + replica / split.packing()->same_size) % sizes}; };
  for (int n = 0; n < sizes; ++n) {
    lists.push_back({nth(n)});
    lists.push_back({nth(n), nth(n + 1), nth(n + 2)});
  }
  return lists;
}

std::vector<Routine> BatchRoutine::trial_calls(int replica) const {
  std::vector<Routine> lists;
  for (const std::vector<Work>& passes : trials(replica)) list_calls(passes, lists.emplace_back());
  return lists;
}

}  // namespace lockstep
