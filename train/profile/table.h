#pragma once

#include <lockstep/train/profile/breakdown.h>

namespace lockstep {

/// The mean of the ranks' breakdowns, for people. Each line names the rank that spends the longest on it.
std::string profile_table(std::span<const Breakdown> ranks);

}  // namespace lockstep
