#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "emulator/gpu/threads.h"

namespace lockstep::emulator {

/// One instruction of a warp on shared memory.
struct SharedAccess {
  /// The extra turns that it takes because lanes want different words of one of the 32 banks. The hardware
  /// serves lanes in order, as many at a time as could ask for 128 bytes.
  int64_t conflicts() const;

  std::array<const void*, kWarpSize> addresses{};  ///< Null for a lane that takes no part.
  size_t bytes = 0;                                ///< For each lane: up to 16.
};

/// The accesses of a warp whose lanes run one after another. Each lane's nth belongs to the same instruction.
class SharedAccessLog {
 public:
  void add(int lane, const void* address, size_t bytes);

  /// Those of all the accesses so far, which it then forgets.
  int64_t take_conflicts();

 private:
  std::vector<SharedAccess> accesses_;
  std::array<size_t, kWarpSize> counts_{};
};

}  // namespace lockstep::emulator
