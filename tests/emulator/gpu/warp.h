#pragma once

#include <array>
#include <cstdint>
#include <source_location>
#include <vector>

#include "emulator/gpu/threads.h"

namespace lockstep::emulator {

/// Matches the lanes of one warp at shuffles and votes. Sets of lanes are bit masks.
class Warp {
 public:
  /// Lanes that wait in the same operation with the same mask.
  struct Meeting {
    WarpOp op;
    unsigned mask;
    unsigned arrived;
    std::source_location where;
  };

  void start(unsigned lanes);

  /// Both return the lanes that can now go on.
  unsigned arrive(int lane, WarpOp op, unsigned mask, uint64_t value, int operand, int width,
                  std::source_location where);
  unsigned exit(int lane);

  uint64_t result(int lane) const { return results_[lane]; }
  unsigned live() const { return live_; }
  const std::vector<Meeting>& meetings() const { return meetings_; }

 private:
  unsigned conclude_full_meetings();
  uint64_t result_for(int lane, const Meeting& meeting) const;

  unsigned live_ = 0;
  std::vector<Meeting> meetings_;
  std::array<uint64_t, kWarpSize> values_{};
  std::array<int, kWarpSize> sources_{};
  std::array<uint64_t, kWarpSize> results_{};
};

inline bool has_lane(unsigned lanes, int lane) {
  return (lanes >> lane & 1) != 0;
}

}  // namespace lockstep::emulator
