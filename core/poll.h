#pragma once

#include <chrono>
#include <thread>

namespace lockstep {

/// Calls `is_done` until it returns true. Short waits only yield, since a sleep would add to every
/// collective's latency; long ones sleep, to leave the core to whoever is being waited for.
template <class Predicate>
void poll_until(const Predicate& is_done) {
  using namespace std::chrono_literals;
  if (is_done()) return;
  const auto start = std::chrono::steady_clock::now();
  while (!is_done()) {
    if (std::chrono::steady_clock::now() - start < 50ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

}  // namespace lockstep
