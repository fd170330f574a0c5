#pragma once

#include <chrono>

namespace lockstep {

using Seconds = std::chrono::duration<double>;

inline double unix_time() {
  return Seconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace lockstep
