#pragma once

#include <lockstep/experiment/hugging_face/model_record.h>

// From and to the settings with which transformers prepares images.
namespace lockstep {

constexpr const char* kPreprocessorFile = "preprocessor_config.json";

/// What the folder's image processor does to uint8 images, if it has one. Refuses what Lockstep cannot do.
std::optional<ModelRecord::Normalisation> read_image_processor(const std::filesystem::path& folder);

/// A preprocessor_config.json that does to an image what is done to its bytes in evaluation.
std::string image_processor_for(const ModelRecord::Normalisation& steps, int64_t channels);

}  // namespace lockstep
