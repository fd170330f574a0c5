#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/launch/supervise/mpirun_log.h>
#include <lockstep/launch/supervise/stop_requests.h>
#include <lockstep/train/run/status.h>

namespace lockstep {

/// How one run of mpirun ended.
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
