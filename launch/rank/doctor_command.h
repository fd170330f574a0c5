#pragma once

#include <lockstep/train/run.h>

namespace lockstep {

/// This rank's part of `lockstep doctor`. The first prints what all find, and a failed check is an error.
void examine(Run& run, const Config& config);

}  // namespace lockstep
