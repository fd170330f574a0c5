#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include <lockstep/core/base/error.h>

namespace lockstep {

/// Why a run stopped early with a checkpoint. If several hold, the last listed is the one reported.
enum class StopReason { time_limit, signal, stop_file };

/// The exit code that goes with a StopReason: the same command will carry on.
constexpr int kStoppedExitCode = 75;

/// The content of a run folder's status.json.
struct RunStatus {
  enum class State { running, finished, stopped, failed };

  State state = State::running;
  int64_t step = 0;
  std::optional<int64_t> micro_batch_size;  ///< Once the ranks have settled it.
  std::optional<StopReason> reason;         ///< If stopped.
  std::optional<Error> error;               ///< If failed.
};

std::string name_of(RunStatus::State state);

/// Replaces the folder's status.json atomically.
void write_status(const std::filesystem::path& folder, const RunStatus& status);

/// Nothing if the folder has no status.json that can be read.
std::optional<RunStatus> read_status(const std::filesystem::path& folder);

/// Whether the folder's latest job reached the run's end, and wrote its model.
bool has_finished(const std::filesystem::path& folder);

}  // namespace lockstep
