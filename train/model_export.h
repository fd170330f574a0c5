#pragma once

#include <filesystem>

#include <lockstep/train/replica.h>

namespace lockstep {

/// Writes the master weights and config.json as a Hugging Face folder, which takes the place of any that is
/// there only once it is whole. All ranks call it.
void export_model(Replica& replica, const std::filesystem::path& folder);

}  // namespace lockstep
