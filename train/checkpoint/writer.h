#pragma once

#include <atomic>
#include <future>

#include <lockstep/distributed/watchdog.h>
#include <lockstep/train/checkpoint/retention.h>
#include <lockstep/train/checkpoint/snapshot.h>
#include <lockstep/train/model_card.h>
#include <lockstep/train/run_folder.h>

namespace lockstep {

/// Saves checkpoints in the background, one at a time. All ranks make the same calls. A save that fails ends
/// the job at once through the watchdog, and takes no earlier checkpoint with it.
class CheckpointWriter {
 public:
  /// Only the first rank's card counts.
  CheckpointWriter(Replica& replica, RunFolder& folder, RunIdentity identity, ModelCard card,
                   Watchdog& watchdog);

  /// Returns once the state is copied. The device must be at `milestone`, with nothing queued.
  void save(const Milestone& milestone);

  /// Gives the checkpoint that the job resumed from the evaluation that it lacked, so that it can be the
  /// best.
  void record_evaluation(const Milestone& milestone);

  /// Waits until the last save is visible.
  void finish();

  /// Writes the run's model from a visible checkpoint, so no weights travel between ranks.
  void export_model(int64_t step);

 private:
  void write(const Milestone& milestone);
  FileDigest write_shard(const std::filesystem::path& draft);

  RunFolder& folder_;
  RunIdentity identity_;
  ModelCard card_;
  Watchdog& watchdog_;
  Retention retention_;
  Snapshot snapshot_;
  World world_;  // the background thread's own channel
  std::atomic<bool> waits_for_others_ = false;
  std::future<void> saving_;
};

}  // namespace lockstep
