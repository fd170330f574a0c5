#pragma once

#include <map>

#include <lockstep/train/plan/cost.h>

namespace lockstep {

/// What one run of a routine does.
struct Census {
  static Census of(const Program& program, const Routine& routine);

  Cost total;
  std::map<std::string, Cost> by_op;  ///< Forward, backward and recomputed apart.
};

}  // namespace lockstep
