#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include <lockstep/core/base/activity.h>

namespace lockstep {

using Seconds = std::chrono::duration<double>;

inline double unix_time() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Waits for a device or another rank by calling `is_done` until it returns true. It needs no deadline of its
/// own: the watchdog sees every wait that lasts too long.
template <class Predicate>
void poll_until(const Predicate& is_done) {
  using namespace std::chrono_literals;
  if (is_done()) return;
  const activity::Depends before = activity::set_depends(activity::Depends::on_others);
  // A sleep would add to the latency of a short wait. A long one leaves the core to whoever is awaited.
  const auto patience = activity::is_watched_thread() ? 50ms : 0ms;
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    activity::throw_if_interrupted();
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited < patience) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 1000, 50us, 2ms));
    }
  }
  activity::set_depends(before);
  activity::beat();
}

}  // namespace lockstep
