#pragma once

#include <lockstep/train/engine.h>

// All ranks make these calls together.
namespace lockstep {

/// Refuses the job, quoting the first line that differs, unless all ranks have the same text.
void require_same_on_all_ranks(const World& world, const std::string& text);

/// Makes the program's groups ready for use, unless they are.
void connect_groups(const World& world, const Program& program, Communicator& communicator);

/// NCCL takes its buffers when a link is first used. So on GPUs this connects the groups, uses each of the
/// program's links once, and takes what that cost off the back end's free memory.
void warm_up_links(const World& world, const Program& program, Backend& backend);

}  // namespace lockstep
