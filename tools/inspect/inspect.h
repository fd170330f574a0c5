#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

/// What `lockstep inspect` prints for a Hugging Face folder, a checkpoint, a run folder or a safetensors
/// file.
std::string describe_weights(const std::filesystem::path& folder);

}  // namespace lockstep
