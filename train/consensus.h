#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <optional>

#include <lockstep/core/runtime/timeline.h>
#include <lockstep/data/loader.h>
#include <lockstep/distributed/transport/world.h>
#include <lockstep/train/run/metrics.h>
#include <lockstep/train/run/status.h>
#include <lockstep/train/slow_ranks.h>

namespace lockstep {

/// The ways in which one rank can learn that the run should stop early. Default-constructed, it never does.
struct StopTriggers {
  using Clock = std::chrono::steady_clock;

  /// Asked before each batch. Time runs out only for a job that has advanced, or it could be requeued for
  /// ever.
  std::optional<StopReason> poll(bool has_advanced) const {
    std::error_code unreachable;
    if (!stop_file.empty() && std::filesystem::exists(stop_file, unreachable)) return StopReason::stop_file;
    if (signalled != nullptr && *signalled) return StopReason::signal;
    if (has_advanced && time_limit && Clock::now() >= *time_limit) return StopReason::time_limit;
    return std::nullopt;
  }

  const std::atomic<bool>* signalled = nullptr;
  std::filesystem::path stop_file;  ///< One rank looks for it, to spare the file system.
  std::optional<Clock::time_point> time_limit;
};

/// Before each batch the ranks' hosts agree whether to go on. So a signal to one rank, or a bad sample on
/// one, halts all of them at the same step, in a state that can be saved. A GPU does not wait for this: it is
/// still at work on the batch before.
class Consensus {
 public:
  Consensus(const World& world, StopTriggers triggers, int stages = 1)
      : world_(world), triggers_(std::move(triggers)), slow_ranks_(stages) {}

  /// This rank's next batch, or null on all ranks if any has a reason to halt. `pace` is the seconds that
  /// this rank took over some work that all ranks of its stage do, if that has been timed since the last
  /// call.
  const HostBatch* next_batch(Loader& loader, std::optional<double> pace = {}, Timeline* timeline = nullptr);

  /// Gives this rank's part of the next `usage`.
  void note_memory(size_t bytes) { memory_bytes_ = bytes; }

  /// The same for the next `checkpoint_is_due`, which holds if any rank's clock says so.
  void note_checkpoint_due(bool is_due) { checkpoint_is_due_ = is_due; }

  /// As of the latest batch.
  bool checkpoint_is_due() const { return checkpoint_is_due_; }
  const Usage& usage() const { return usage_; }

  /// Says that this job has taken a training step.
  void note_step() { has_advanced_ = true; }

  /// For long work after the last step: whether this rank has been asked to stop.
  bool is_asked_to_stop() const { return triggers_.poll(/*has_advanced=*/false).has_value(); }

  /// All ranks call it once that has held on one.
  void agree_on_stop();

  bool halted() const { return stop_reason_ || some_rank_failed_; }
  std::optional<StopReason> stop_reason() const { return stop_reason_; }

  /// If a rank could not read its batch, throws its error there and returns on no rank.
  void raise_failure() const;

 private:
  const World& world_;
  StopTriggers triggers_;
  std::optional<StopReason> stop_reason_;
  bool has_advanced_ = false;
  bool checkpoint_is_due_ = false;
  bool some_rank_failed_ = false;
  std::optional<Error> own_failure_;
  size_t memory_bytes_ = 0;
  Usage usage_;
  SlowRanks slow_ranks_;
  std::chrono::steady_clock::time_point last_vote_ = std::chrono::steady_clock::now();
};

}  // namespace lockstep
