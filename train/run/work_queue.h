#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace lockstep {

/// Does tasks in order on a thread of its own. Once one has thrown, no other runs, and each call throws that.
/// Any thread may call it.
class WorkQueue {
 public:
  WorkQueue() : thread_([this](const std::stop_token& stop) { work(stop); }) {}

  /// It waits only if a great many are behind, so that a file system that hangs is noticed.
  void add(std::function<void()> task);

  /// Waits for those that have been added by now.
  void finish();
  void finish_within(std::chrono::seconds limit);

 private:
  void work(const std::stop_token& stop);
  void wait_for_at_most(size_t tasks, std::chrono::seconds limit);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> tasks_;  // with the one that runs
  size_t done_ = 0;
  std::exception_ptr error_;
  std::jthread thread_;
};

}  // namespace lockstep
