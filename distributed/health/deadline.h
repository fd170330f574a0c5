#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include <lockstep/core/base/clock.h>

namespace lockstep {

/// Calls `expire`, on a thread of its own, unless it is destroyed in time. It guards calls that can block for
/// ever where no watchdog runs, so `expire` ends the process.
class Deadline {
 public:
  Deadline(Seconds limit, std::function<void()> expire)
      : thread_([limit, expire = std::move(expire)](const std::stop_token& stop) {
          std::mutex mutex;
          std::unique_lock lock(mutex);
          // The wait's own result does not tell a stop from the limit.
          std::condition_variable_any().wait_for(lock, stop, limit, [] { return false; });
          if (!stop.stop_requested()) expire();
        }) {}

 private:
  std::jthread thread_;
};

}  // namespace lockstep
