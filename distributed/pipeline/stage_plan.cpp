#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include <lockstep/core/base/error.h>
#include <lockstep/distributed/pipeline/stage_plan.h>

namespace lockstep {
namespace {

using ItemKind = StagePlan::Item::Kind;

/// The task on another stage whose result this one needs.
std::optional<StageTask> source_of(const StageTask& task, const PipelineShape& shape) {
  const int chunk = task.chunk + (task.is_backward ? 1 : -1);
  if (chunk < 0 || chunk == shape.chunks()) return std::nullopt;
  return StageTask{task.is_backward, chunk, task.micro_batch};
}

/// The tick at which each task runs, if a turn takes one and starts as soon as it can.
class Clock {
 public:
  Clock(const PipelineSchedule& schedule, const PipelineShape& shape)
      : shape_(shape), ticks_(size_t{2} * shape.chunks() * shape.micro_batches, kNotYet) {
    std::vector<size_t> done(shape.stages);
    for (int tick = 0, at_work = 1; at_work > 0; ++tick) {
      at_work = 0;
      for (int stage = 0; stage < shape.stages; ++stage) {
        if (done[stage] == schedule[stage].size() || !can_start(schedule[stage][done[stage]], tick)) continue;
        for (const StageTask& task : schedule[stage][done[stage]++]) ticks_[index_of(task)] = tick;
        ++at_work;
      }
    }
    expect(std::ranges::equal(done, schedule, {}, {}, &std::vector<Turn>::size),
           "a schedule can run to its end");
  }

  int tick_of(const StageTask& task) const { return ticks_[index_of(task)]; }

 private:
  static constexpr int kNotYet = INT32_MAX;

  size_t index_of(const StageTask& task) const {
    return (static_cast<size_t>(task.micro_batch) * shape_.chunks() + task.chunk) * 2 +
           (task.is_backward ? 1 : 0);
  }

  bool can_start(const Turn& turn, int tick) const {
    return std::ranges::all_of(turn, [&](const StageTask& task) {
      const std::optional<StageTask> source = source_of(task, shape_);
      return !source || tick_of(*source) < tick;
    });
  }

  PipelineShape shape_;
  std::vector<int> ticks_;
};

int give_out_slots(std::vector<StagePlan::Item>& items) {
  const auto job_of = [](const StagePlan::Item& item) {
    return std::pair(item.task.chunk, item.task.micro_batch);
  };
  std::map<std::pair<int, int>, const StagePlan::Item*> last_items;
  for (const StagePlan::Item& item : items) last_items[job_of(item)] = &item;

  int slots = 0;
  std::set<int> free;
  std::map<std::pair<int, int>, int> taken;
  for (StagePlan::Item& item : items) {
    if (!taken.contains(job_of(item)))
      taken[job_of(item)] = free.empty() ? slots++ : free.extract(free.begin()).value();
    item.slot = taken[job_of(item)];
    if (last_items[job_of(item)] == &item) free.insert(taken.extract(job_of(item)).mapped());
  }
  return slots;
}

}  // namespace

StagePlan stage_plan_of(int stage, const PipelineSchedule& schedule, const PipelineShape& shape) {
  const Clock clock(schedule, shape);
  // Before each tick's turns come its transfers. Gradients go first, since sending one frees a slot. Every
  // other link goes at once, or else each would wait for the one before.
  enum Phase { gradients, inputs, forward, next_inputs, backward };
  using Place = std::tuple<int, Phase, int, StageTask>;
  std::vector<std::pair<Place, StagePlan::Item>> placed;
  for (int runner = 0; runner < shape.stages; ++runner) {
    for (const Turn& turn : schedule[runner]) {
      for (const StageTask& task : turn) {
        const int tick = clock.tick_of(task);
        if (runner == stage)
          placed.push_back(
              {{tick, task.is_backward ? backward : forward, 0, task}, {ItemKind::compute, task}});
        const std::optional<StageTask> source = source_of(task, shape);
        if (!source) continue;
        const bool is_ahead = shape.receives_ahead && !task.is_backward;
        const Place place{tick - (is_ahead ? 1 : 0),
                          is_ahead           ? next_inputs
                          : task.is_backward ? gradients
                                             : inputs,
                          source->chunk % 2, task};
        if (runner == stage) placed.push_back({place, {ItemKind::receive, task}});
        if (source->chunk % shape.stages == stage) placed.push_back({place, {ItemKind::send, *source}});
      }
    }
  }
  std::ranges::sort(placed, {}, &std::pair<Place, StagePlan::Item>::first);

  StagePlan stage_plan;
  for (const auto& [place, item] : placed) stage_plan.items.push_back(item);
  stage_plan.slots = give_out_slots(stage_plan.items);
  return stage_plan;
}

}  // namespace lockstep
