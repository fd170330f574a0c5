#include "emulator/gpu/warp.h"

#include <algorithm>

namespace lockstep::emulator {
namespace {

/// A shuffle works within segments of `width` lanes. A lane with no source there keeps its own value.
int source_lane(WarpOp op, int lane, int operand, int width) {
  const int first = lane & -width;
  const int last = first + width - 1;
  operand &= kWarpSize - 1;
  switch (op) {
    case WarpOp::shuffle:
      return first + operand % width;
    case WarpOp::shuffle_up:
      return lane - operand >= first ? lane - operand : lane;
    case WarpOp::shuffle_down:
      return lane + operand <= last ? lane + operand : lane;
    case WarpOp::shuffle_xor:
      return (lane ^ operand) <= last ? lane ^ operand : lane;
    default:
      return lane;
  }
}

}  // namespace

void Warp::start(unsigned lanes) {
  live_ = lanes;
  meetings_.clear();
}

unsigned Warp::arrive(int lane, WarpOp op, unsigned mask, uint64_t value, int operand, int width,
                      std::source_location where) {
  values_[lane] = value;
  sources_[lane] = source_lane(op, lane, operand, width);
  auto meeting =
      std::ranges::find_if(meetings_, [&](const Meeting& one) { return one.op == op && one.mask == mask; });
  if (meeting == meetings_.end()) meeting = meetings_.insert(meeting, {op, mask, 0, where});
  meeting->arrived |= 1U << lane;
  return meeting->arrived == (mask & live_) ? conclude_full_meetings() : 0;
}

unsigned Warp::exit(int lane) {
  live_ &= ~(1U << lane);
  return meetings_.empty() ? 0 : conclude_full_meetings();
}

unsigned Warp::conclude_full_meetings() {
  unsigned released = 0;
  for (const Meeting& meeting : meetings_) {
    if (meeting.arrived != (meeting.mask & live_)) continue;
    released |= meeting.arrived;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (has_lane(meeting.arrived, lane)) results_[lane] = result_for(lane, meeting);
    }
  }
  std::erase_if(meetings_, [&](const Meeting& meeting) { return (meeting.arrived & released) != 0; });
  return released;
}

uint64_t Warp::result_for(int lane, const Meeting& meeting) const {
  const auto lanes_holding = [&](uint64_t value) {
    unsigned lanes = 0;
    for (int other = 0; other < kWarpSize; ++other) lanes |= (values_[other] == value ? 1U : 0U) << other;
    return lanes & meeting.arrived;
  };
  switch (meeting.op) {
    case WarpOp::ballot:
      return lanes_holding(1);
    case WarpOp::any:
      return lanes_holding(1) != 0 ? 1 : 0;
    case WarpOp::all:
      return lanes_holding(0) == 0 ? 1 : 0;
    case WarpOp::match_any:
      return lanes_holding(values_[lane]);
    default:  // reading a lane that takes no part is legal, and the value is undefined
      return has_lane(meeting.arrived, sources_[lane]) ? values_[sources_[lane]] : ~uint64_t{0};
  }
}

}  // namespace lockstep::emulator
