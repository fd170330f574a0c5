#pragma once

#include <filesystem>

#include <lockstep/nn/model.h>

namespace lockstep {

/// Whether `architectures` names a class whose head Lockstep does not have, such as one that labels tokens.
bool has_foreign_head(const Settings& model, const ModelTraits& traits);

/// Refuses a folder that transformers or sentence-transformers would run as another model than the one that
/// has been built from `model`. A model that `trains` may replace the folder's head.
void check_folder(const std::filesystem::path& folder, const Settings& model, const ModelTraits& traits,
                  bool trains);

}  // namespace lockstep
