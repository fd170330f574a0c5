#pragma once

#include <lockstep/launch/rank/probe.h>
#include <lockstep/launch/supervise/attempt.h>
#include <lockstep/launch/supervise/launcher.h>

namespace lockstep {

struct ProbeResult {
  std::optional<ProbeAnswer> answer;
  std::string trouble;  ///< Without an answer, what the launcher or a rank said.
};

/// Runs `lockstep probe` on all hosts at once, each as a job of its own, and a second time where it fails. A
/// request to stop cuts that short.
std::vector<ProbeResult> probe_hosts(const std::vector<Host>& hosts, const Launcher& launcher,
                                     const std::string& program, const Config& config,
                                     StopRequests& requests);

}  // namespace lockstep
