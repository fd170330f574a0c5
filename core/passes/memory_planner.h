#pragma once

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Gives every state, temporary and workspace its address in one arena. Two temporaries share bytes only if
/// the events that are already there order them, so reuse adds no wait and costs no overlap.
void plan_memory(Program& program);

}  // namespace lockstep
