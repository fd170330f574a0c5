#pragma once

#include <map>

#include <lockstep/compiler/plan/cost.h>

namespace lockstep {

/// The kernels and collectives that these calls run, each with how often. One can be listed several times.
std::vector<std::pair<const Instruction*, double>> count_runs(const Program& program,
                                                              std::span<const Call> calls);

/// What one run of a routine does.
struct OpCounts {
  static OpCounts of(const Program& program, const Routine& routine);

  Cost total;
  std::map<std::string, Cost> by_op;  ///< Forward, backward and recomputed apart.
};

}  // namespace lockstep
