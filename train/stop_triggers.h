#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <optional>

#include <lockstep/train/run/status.h>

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

}  // namespace lockstep
