#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

/// What `lockstep inspect` prints for a Hugging Face folder, a checkpoint or a run folder.
std::string describe_folder(const std::filesystem::path& folder);

}  // namespace lockstep
