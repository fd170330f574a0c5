#pragma once

#include <lockstep/compiler/plan/job_plan.h>

namespace lockstep {

/// Throws the `memory` error for a rank that needs more than it has, with the smallest change that would fit.
[[noreturn]] void refuse_for_memory(const Experiment& experiment, const Layout& given, const Cluster& cluster,
                                    const MemoryNeed& need, size_t available);

}  // namespace lockstep
