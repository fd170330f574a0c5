#pragma once

#include <array>
#include <cstddef>

#include <lockstep/kernels/ops/elementwise/dropout_mask.h>

namespace lockstep::cpu {

constexpr int64_t kGroupsPerDraw = 32;
using DropoutMasks = std::array<int32_t, kGroupsPerDraw>;

/// `site.kept` for the groups `first`, `first + step` and so on. It is inlined so that the compiler runs the
/// one definition of the masks on a vector of groups, with the caller's instruction set.
[[gnu::always_inline]] inline DropoutMasks draw_masks(DropoutSite site, DropoutCounters counters,
                                                      int64_t sample, uint64_t first, uint64_t step) {
  DropoutMasks masks;
  for (std::size_t i = 0; i < masks.size(); ++i) {
    masks[i] = static_cast<int32_t>(site.kept(counters, static_cast<uint32_t>(sample), first + i * step));
  }
  return masks;
}

}  // namespace lockstep::cpu
