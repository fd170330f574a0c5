#pragma once

#include <chrono>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/launch/supervise/mpirun_log.h>
#include <lockstep/train/run/status.h>

namespace lockstep {

/// The signals that ask `lockstep launch` to stop: SIGINT, SIGTERM, SIGUSR1 and, unless under nohup, SIGHUP.
/// They are blocked from construction on, so none is lost or fatal, whenever it comes.
class StopRequests {
 public:
  StopRequests();

  /// Takes the signals that have come, waiting up to `patience` for one.
  void collect(std::chrono::nanoseconds patience = {});

  bool any() const { return first_at_.has_value(); }

  /// Whether a Ctrl-C followed the first request.
  bool urgent() const { return urgent_; }

 private:
  sigset_t signals_{};
  std::optional<std::chrono::steady_clock::time_point> first_at_;
  bool urgent_ = false;
};

/// How one run of mpirun or srun ended.
struct Attempt {
  /// Whether the code is one of ours, so that the ranks have said all there is to say.
  bool ranks_chose_code() const;

  /// The signal that killed a rank or mpirun, if that is what the code means.
  std::optional<int> fatal_signal() const;

  int code = 0;
  std::optional<RunStatus> status;  ///< Only if this attempt wrote it.
  std::optional<MpirunLog::KilledRank> killed_rank;
};

/// Runs an mpirun `command` that trains into `folder`, passing on `requests` until it ends.
Attempt run_attempt(const std::vector<std::string>& command, const std::filesystem::path& folder,
                    StopRequests& requests);

}  // namespace lockstep
