#include <lockstep/train/run/work_queue.h>

namespace lockstep {
namespace {

constexpr size_t kMostTasksBehind = 256;
constexpr std::chrono::days kForEver{36500};

}  // namespace

void WorkQueue::add(std::function<void()> task) {
  wait_for_at_most(kMostTasksBehind, kForEver);
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  changed_.notify_all();
}

void WorkQueue::finish() {
  finish_within(kForEver);
}

void WorkQueue::finish_within(std::chrono::seconds limit) {
  wait_for_at_most(0, limit);
}

void WorkQueue::wait_for_at_most(size_t tasks, std::chrono::seconds limit) {
  std::unique_lock lock(mutex_);
  const size_t added = done_ + tasks_.size();
  changed_.wait_for(lock, limit, [&] { return error_ || done_ + tasks >= added; });
  if (error_) std::rethrow_exception(error_);
}

void WorkQueue::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (!error_ && changed_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
    const std::function<void()> task = std::move(tasks_.front());
    lock.unlock();
    try {
      task();
      lock.lock();
    } catch (...) {
      lock.lock();
      error_ = std::current_exception();
    }
    tasks_.pop_front();
    ++done_;
    changed_.notify_all();
  }
}

}  // namespace lockstep
