#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string_view>

#include <lockstep/core/error.h>
#include <lockstep/data/file.h>

namespace lockstep {

/// The files through which a run reports: config.yaml, metrics.jsonl and status.json.
class RunFolder {
 public:
  /// Only the rank that `writes` touches the files, except to record a failure.
  RunFolder(std::filesystem::path path, bool writes);

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path model() const { return path_ / "model"; }

  /// Starts the record of a run from its first step.
  void begin(std::string_view config_yaml);

  void add_metrics(int64_t step, const std::string& json_line);
  void finish();

  /// Any thread may call it, and it never throws. Nothing is written to status.json afterwards.
  void record_failure(const Error& error) noexcept;

 private:
  void write_status(std::string_view state, const Error* error = nullptr);

  std::filesystem::path path_;
  bool writes_;
  std::optional<OutputFile> metrics_;
  std::atomic<int64_t> step_ = 0;
  std::chrono::steady_clock::time_point status_written_at_;
  std::mutex status_mutex_;
  bool failed_ = false;
};

}  // namespace lockstep
