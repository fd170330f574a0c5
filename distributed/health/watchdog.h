#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include <lockstep/distributed/health/roll_call.h>
#include <lockstep/distributed/transport/world.h>

namespace lockstep {

class Mailbox;

/// Ends the whole job, with one message and one exit code, when any rank fails or stops making progress.
/// A thread on each rank watches its main thread and listens for the others, so this works whatever the main
/// threads are stuck in, and whichever rank is gone.
class Watchdog {
 public:
  /// All ranks construct theirs together, on their main threads.
  Watchdog(const World& world, Seconds timeout);
  ~Watchdog();

  /// `leave_record` is called, on any thread, by the one rank that prints the error.
  void on_failure(std::function<void(const Error&)> leave_record);

  /// `release` is called on the main thread before the process ends, if that thread responds in time.
  void on_exit(std::function<void()> release);

  /// Any thread may call it. Of several errors, the one that reaches the first rank first is reported.
  [[noreturn]] void fail(Error error);

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& stop);
  void read_letters();
  void look_for_stall();
  Whereabouts whereabouts() const;
  void hand_over(const Error& error, int announcer);
  [[noreturn]] void announce(const Error& error);
  [[noreturn]] void leave(int exit_code);

  const World& world_;
  Seconds timeout_;
  std::unique_ptr<Mailbox> mailbox_;

  std::mutex mutex_;  // guards the next four
  std::function<void(const Error&)> leave_record_;
  std::function<void()> release_;
  std::optional<Error> unannounced_;
  Clock::time_point announce_at_;
  std::atomic<bool> released_ = false;

  // The thread's own.
  Seconds idle_{};
  Clock::time_point next_roll_call_;
  std::optional<RollCall> roll_call_;

  std::jthread thread_;
};

}  // namespace lockstep
