#pragma once

#include <filesystem>

#include <lockstep/train/engine.h>

namespace lockstep {

/// Turns off, on every rank, each fast route that differs from the plain kernel on some rank's GPU at the
/// program's shapes, or whose bits do not repeat. All ranks call it before they allocate their arenas.
///
/// If `run_folder` has a record of the same GPUs and versions, its choice holds, and only new shapes are
/// checked. If the job `writes` that folder, the outcome becomes its record.
void check_routes(const Program& program, const World& world, const Backend& backend,
                  const std::filesystem::path& run_folder = {}, bool writes = false);

}  // namespace lockstep
