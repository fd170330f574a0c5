#pragma once

#include <lockstep/core/settings.h>

// The ranges of config.json's keys. They are far beyond any real model, and keep a slip of the finger from
// overflowing an index or spending minutes before it is refused.
namespace lockstep {

constexpr Bounds kLayerCount = at_least(1).at_most(4096);
constexpr Bounds kHeadCount = at_least(1).at_most(4096);
constexpr Bounds kWidth = at_least(1).at_most(1 << 20);
constexpr Bounds kTableRows = at_least(1).at_most(1 << 26);
constexpr Bounds kProbability = at_least(0).below(1);

}  // namespace lockstep
