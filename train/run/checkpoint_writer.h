#pragma once

#include <atomic>
#include <future>

#include <lockstep/distributed/health/watchdog.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/train/checkpoint/snapshot.h>
#include <lockstep/train/checkpoint/store.h>
#include <lockstep/train/run/folder.h>

namespace lockstep {

/// Saves checkpoints in the background, one at a time. All ranks make the same calls. A save that fails ends
/// the job at once through the watchdog, and takes no earlier checkpoint with it.
class CheckpointWriter {
 public:
  /// Only the first rank's metadata counts.
  CheckpointWriter(Engine& engine, RunFolder& folder, RunIdentity identity, ModelMetadata metadata,
                   Watchdog& watchdog);

  /// Returns once the state is copied. The device must be at `state`, with nothing queued.
  void save(const TrainState& train_state);

  /// Gives the checkpoint that the job resumed from the evaluation that it lacked, so that it can be the
  /// best.
  void record_evaluation(const TrainState& train_state);

  /// Sets the later checkpoints aside. It is for the first rank, while no save is under way.
  void supersede_after(int64_t step);

  /// Waits until the last save is visible.
  void finish();

  /// Writes the run's model from a visible checkpoint, so no weights travel between ranks. Returns false,
  /// and leaves no file, if `stops` comes to hold on a rank.
  bool export_model(int64_t step, const std::function<bool()>& stops);

 private:
  void write(const TrainState& train_state);
  FileDigest write_shard(const std::filesystem::path& draft);

  RunFolder& folder_;
  RunIdentity identity_;
  ModelMetadata metadata_;
  Watchdog& watchdog_;
  int64_t shard_bytes_;
  Retention retention_;
  Snapshot snapshot_;
  World world_;  // the background thread's own channel
  std::atomic<bool> waits_for_others_ = false;
  std::future<void> saving_;
};

}  // namespace lockstep
