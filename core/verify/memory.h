#pragma once

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Checks a planned program by simulating two consecutive runs of the routine, with no code or assumption in
/// common with lowering and planning. Throws an `internal` error that names the instructions unless:
///  - any two accesses to the same byte, of which one writes, are ordered by a stream or an event;
///  - every read of a temporary finds that temporary's own values, and nothing but a state is in its bytes;
///  - every read of a slot finds what was put there for the same micro-batch and chunk;
///  - an instruction's operands overlap only where its op allows;
///  - each section starts after, and ends before, the host's copies on the compute stream.
void verify_memory(const Program& program, const Routine& routine);

}  // namespace lockstep
