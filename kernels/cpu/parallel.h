#pragma once

#include <atomic>
#include <cstdint>

namespace lockstep::cpu {

constexpr int64_t kLittleWork = 16384;

/// The items `begin` to `end - 1`, which fall to one thread.
struct Share {
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
  int thread;
};

/// Calls `body(Share)` on each thread with an equal run of the items, and returns when all are done.
/// `item_size` is about how many elements an item touches: little work is not worth waking threads for.
/// The body must not throw.
template <class Body>
void in_parallel(int threads, int64_t items, int64_t item_size, const Body& body) {
  if (threads == 1 || items == 1 || items * item_size < kLittleWork) {
    body(Share{0, items, 0});
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int thread = 0; thread < threads; ++thread) {
    body(Share{items * thread / threads, items * (thread + 1) / threads, thread});
  }
}

/// The same for tasks of uneven size: calls `body(task, thread)` for each, in order, on the first thread that
/// is free.
template <class Body>
void share_tasks(int threads, int64_t tasks, int64_t task_size, const Body& body) {
  std::atomic<int64_t> next = 0;
  in_parallel(threads, tasks, task_size, [&](Share share) {
    for (int64_t task = next++; task < tasks; task = next++) body(task, share.thread);
  });
}

}  // namespace lockstep::cpu
