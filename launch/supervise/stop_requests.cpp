#include <lockstep/core/base/log.h>
#include <lockstep/launch/supervise/stop_requests.h>

namespace lockstep {
namespace {

// Wrappers such as `timeout` signal a process and then its group, which is one request.
constexpr std::chrono::milliseconds kEcho{100};

}  // namespace

StopRequests::StopRequests() {
  sigemptyset(&signals_);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaddset(&signals_, signal);
  struct sigaction on_hangup{};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals_, SIGHUP);

  sigset_t blocked = signals_;
  sigaddset(&blocked, SIGPIPE);  // Ctrl-C also ends the `tee` that reads our output
  sigprocmask(SIG_BLOCK, &blocked, nullptr);
}

void StopRequests::collect(std::chrono::nanoseconds patience) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(patience);
  timespec wait{seconds.count(), (patience - seconds).count()};
  for (int signal = 0; (signal = sigtimedwait(&signals_, nullptr, &wait)) > 0; wait = {}) {
    const auto now = std::chrono::steady_clock::now();
    if (!first_at_) {
      first_at_ = now;
      notice("stopping with a checkpoint; Ctrl-C now would end the job without one");
    } else if (signal == SIGINT && now - *first_at_ > kEcho) {
      urgent_ = true;
    }
  }
}

}  // namespace lockstep
