#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/core/settings.h>

namespace lockstep {

/// A Hugging Face folder's config.json. The pooling of a sentence-transformers folder is added as `pooling`.
Settings read_model_config(const std::filesystem::path& folder);

/// If the section `model` has `from`, lays it over that folder's config and returns the folder.
std::optional<std::filesystem::path> inherit_from_folder(const Settings& model);

/// The most tokens of a text that sentence-transformers would give this model, if the folder says.
std::optional<int64_t> sentence_length_limit(const std::filesystem::path& folder);

/// What a config.json's `id2label` calls each of this many classes, or nothing if it does not name just
/// those.
std::vector<std::string> class_names_in(const Settings& model, int64_t classes);

/// A run folder's final model, or else the path itself.
std::filesystem::path model_in(const std::filesystem::path& folder_or_run);

}  // namespace lockstep
