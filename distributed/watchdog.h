#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include <lockstep/core/error.h>
#include <lockstep/distributed/world.h>

namespace lockstep {

class Mailbox;

/// Ends the whole job, with one message, when any rank fails. A thread on each rank listens for the others,
/// so this works whatever their main threads are waiting for.
class Watchdog {
 public:
  /// All ranks construct theirs together.
  explicit Watchdog(const World& world);
  ~Watchdog();

  /// `leave_record` is called, on any thread, by the one rank that prints the error.
  void on_failure(std::function<void(const Error&)> leave_record);

  /// Hands the error to the first rank, which announces the first one that it gets and ends every rank with
  /// its exit code.
  [[noreturn]] void fail(Error error);

 private:
  void listen(const std::stop_token& stop);
  [[noreturn]] void announce(const Error& error);

  const World& world_;
  std::unique_ptr<Mailbox> mailbox_;
  std::mutex mutex_;
  std::function<void(const Error&)> leave_record_;
  std::jthread thread_;
};

}  // namespace lockstep
