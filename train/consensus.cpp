#include <algorithm>
#include <utility>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/train/consensus.h>

namespace lockstep {
namespace {

struct Vote {
  std::optional<StopReason> stop;
  bool failed = false;
  bool checkpoint_is_due = false;
  Usage usage;
  std::optional<double> busy_seconds;
};

}  // namespace

const HostBatch* Consensus::next_batch(Loader& loader, std::optional<double> pace, Timeline* timeline) {
  note(timeline, HostTask::reading);
  activity::begin("reading its data");
  const auto start = std::chrono::steady_clock::now();
  const HostBatch* batch = nullptr;
  try {
    batch = &loader.next();
  } catch (const Error& error) {
    own_failure_ = error;
    if (const int64_t step = activity::snapshot().step; step > 0) own_failure_->step = step;
  }
  const Seconds waited = std::chrono::steady_clock::now() - start;
  Vote own{triggers_.poll(has_advanced_),
           own_failure_.has_value(),
           checkpoint_is_due_,
           {waited.count(), memory_bytes_}};
  if (pace) own.busy_seconds = *pace + Seconds(std::chrono::steady_clock::now() - start).count();

  note(timeline, HostTask::agreeing);
  activity::begin("the all_gather that agrees on the next batch");
  std::vector<double> busy_seconds;
  usage_ = {};
  for (const Vote& vote : world_.all_gather_values(own)) {
    stop_reason_ = std::max(stop_reason_, vote.stop);
    some_rank_failed_ |= vote.failed;
    checkpoint_is_due_ |= vote.checkpoint_is_due;
    usage_ = {std::max(usage_.data_wait, vote.usage.data_wait),
              std::max(usage_.memory_bytes, vote.usage.memory_bytes)};
    if (vote.busy_seconds) busy_seconds.push_back(*vote.busy_seconds);
  }
  const Seconds step = start - std::exchange(last_vote_, start);
  if (world_.is_first() && std::ssize(busy_seconds) == world_.size()) {
    for (const auto& [rank, seconds, usual] : slow_ranks_.observe(busy_seconds, step)) {
      warn(
          fmt::format("rank {} on {} is slow and holds up the others: it takes {:.1f} ms for work that takes "
                      "them {:.1f} ms",
                      rank, world_.hosts()[rank], seconds * 1e3, usual * 1e3));
    }
  }
  return halted() ? nullptr : batch;
}

void Consensus::agree_on_stop() {
  stop_reason_ =
      std::ranges::max(world_.all_gather_values(triggers_.poll(false))).value_or(StopReason::stop_file);
}

void Consensus::raise_failure() const {
  if (own_failure_) throw Error(*own_failure_);
  if (some_rank_failed_) world_.barrier();  // which the failed rank never joins: its error ends the job
}

}  // namespace lockstep
