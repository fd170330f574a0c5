#pragma once

#include <filesystem>

#include <lockstep/core/runtime/timeline.h>
#include <lockstep/distributed/transport/world.h>

namespace lockstep {

/// Writes all ranks' timelines as one file in Chrome's trace format. All ranks call it together, and the
/// first writes. If it cannot, it throws an `io` error once the others are free to go on.
void write_trace(const std::filesystem::path& file, const Timeline& timeline, const World& world);

}  // namespace lockstep
