#pragma once

#include <cstdint>

namespace lockstep::cpu {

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
  constexpr int64_t kLittleWork = 16384;
  if (threads == 1 || items == 1 || items * item_size < kLittleWork) {
    body(Share{0, items, 0});
    return;
  }
#pragma omp parallel for num_threads(threads) schedule(static)
  for (int thread = 0; thread < threads; ++thread) {
    body(Share{items * thread / threads, items * (thread + 1) / threads, thread});
  }
}

}  // namespace lockstep::cpu
