#pragma once

#include <lockstep/train/engine.h>

namespace lockstep {

struct LinkCheck {
  size_t bytes = 0;
  double seconds = 0;           ///< The median of the slowest rank's times.
  double bus_rate = 0;          ///< What each rank would send a second in a ring, as nccl-tests count it.
  bool sums_are_right = false;  ///< On all ranks.
};

/// Times all-reduces of each of these sizes among all ranks, on the path that gradients take. All ranks call
/// it.
std::vector<LinkCheck> check_links(const World& world, const Backend& backend,
                                   const std::vector<size_t>& sizes);

}  // namespace lockstep
