#pragma once

#include <string>
#include <vector>

#include <lockstep/compiler/plan/hardware.h>
#include <lockstep/compiler/rank_program.h>

namespace lockstep {

/// A way of doing a job's work that is much slower than the usual one.
struct SlowRoute {
  std::string description;  ///< What is taken, and why.
  double lost_seconds = 0;  ///< Of one rank's step, by the estimate.
};

/// Those that the program's first routine takes.
std::vector<SlowRoute> slow_routes_of(const RankProgram& program, const Experiment& experiment,
                                      const Hardware& hardware);

}  // namespace lockstep
