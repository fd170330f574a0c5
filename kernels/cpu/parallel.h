#pragma once

#include <algorithm>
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

/// Cuts a long sum into parts that are added up separately, then together in order. The cuts do not depend
/// on the number of threads, so neither does the result.
struct SumParts {
  static SumParts of_rows(int64_t rows) { return {rows, 32}; }
  static SumParts of_elements(int64_t elements) { return {elements, 4096}; }

  int64_t count() const { return std::clamp<int64_t>(terms / shortest, 1, 128); }
  int64_t begin(int64_t part) const { return terms * part / count(); }
  int64_t end(int64_t part) const { return begin(part + 1); }

  int64_t terms;
  int64_t shortest;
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
