#pragma once

#include <chrono>
#include <csignal>
#include <optional>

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

}  // namespace lockstep
