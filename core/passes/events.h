#pragma once

#include <lockstep/core/runtime/program.h>

namespace lockstep {

/// Adds every record and wait that a section needs; no other code creates one. A collective starts after the
/// compute listed before it. Compute waits for a collective as late as it can: just before it touches that
/// collective's memory, or at the end of the section.
void insert_events(Section& section);

}  // namespace lockstep
