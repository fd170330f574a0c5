#pragma once

#include <string>

#include <lockstep/distributed/transport/world.h>

namespace lockstep {

/// Refuses the job, quoting the first line that differs, unless all ranks have the same text. All ranks call
/// it.
void require_same_on_all_ranks(const World& world, const std::string& text);

}  // namespace lockstep
