#pragma once

#include <filesystem>

#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// The weights of a Hugging Face folder. Refuses by name a tensor that the model lacks or needs, or that has
/// another shape. With `fresh`, adapters come from there, as do the tensors of a head that would be refused.
BlockSource folder_weights(const std::filesystem::path& folder, const ModelOutline& model,
                           BlockSource fresh = {});

/// The tensors of the model's head.
std::vector<LogicalTensor> whole_head(const ModelOutline& model);

/// The tensors of the model's head that the folder does not have.
std::vector<LogicalTensor> fresh_head(const std::filesystem::path& folder, const ModelOutline& model);

}  // namespace lockstep
