#pragma once

#include <lockstep/launch/rank/rank_job.h>

namespace lockstep {

/// This rank's part of `lockstep doctor`. The first prints what all find, and a failed check is an error.
void examine(RankJob& job, const Config& config);

}  // namespace lockstep
