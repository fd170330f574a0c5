#pragma once

#include <filesystem>

#include <lockstep/train/weight_source.h>

namespace lockstep {

/// The weights of a Hugging Face folder. Refuses by name a tensor that the model lacks or needs, or that has
/// another shape.
BlockSource folder_weights(const std::filesystem::path& folder, const ModelOutline& model);

}  // namespace lockstep
