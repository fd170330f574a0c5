#pragma once

#include <chrono>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/data/files/file.h>
#include <lockstep/experiment/config.h>
#include <lockstep/train/checkpoint/store.h>
#include <lockstep/train/run/event_file.h>
#include <lockstep/train/run/status.h>
#include <lockstep/train/run/work_queue.h>

namespace lockstep {

/// The files through which a run reports: config.yaml, metrics.jsonl, its copy for TensorBoard and
/// status.json.
class RunFolder {
 public:
  /// Only the rank that `writes` touches the files, except to record a failure.
  RunFolder(std::filesystem::path path, bool writes);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path config() const { return path_ / "config.yaml"; }
  std::filesystem::path metrics() const { return path_ / "metrics.jsonl"; }
  std::filesystem::path routes() const { return path_ / "routes.json"; }
  std::filesystem::path model() const { return path_ / "model"; }
  std::filesystem::path profile() const { return path_ / "profile.json"; }
  std::filesystem::path rollbacks() const { return path_ / "rollbacks.json"; }
  std::filesystem::path trunk() const {
    return path_ / ".trunk";
  }  ///< Names the checkpoint that a branch began at.
  std::filesystem::path stop_file() const { return path_ / "STOP"; }
  const CheckpointStore& checkpoints() const { return checkpoints_; }

  void set_micro_batch_size(int64_t samples);

  /// Starts the record, or takes it up from a checkpoint: metrics of steps that will run again are dropped.
  void begin(std::string_view config_yaml, const std::optional<TrainState>& resumed);

  /// It does not wait for the files. A later call throws if they could not be written.
  void add_metrics(int64_t step, const std::string& json_line);

  /// Any thread may call it.
  void sync_metrics();

  /// Records that the run has finished, or else why it stopped.
  void end(std::optional<StopReason> reason);

  /// Any thread may call it, and it never throws. Nothing is written to status.json afterwards. A run that
  /// had finished stays so, unless it has begun again.
  void record_failure(const Error& error) noexcept;

 private:
  void set_state(RunStatus::State state);

  std::filesystem::path path_;
  bool writes_;
  CheckpointStore checkpoints_;
  std::optional<OutputFile> metrics_;
  std::optional<EventFile> events_;
  std::chrono::steady_clock::time_point status_written_at_;
  std::mutex status_mutex_;
  RunStatus status_;
  std::string owner_;                 // of the folder, when this job first wrote its status
  std::optional<WorkQueue> reports_;  // last, so that it ends before what it uses
};

/// Throws a `config` error if training into `config.output` would replace something that it must not: a file
/// that Lockstep did not write, an input, or the results of a run that it cannot resume. It changes nothing.
void check_run_folder(const Config& config);

}  // namespace lockstep
