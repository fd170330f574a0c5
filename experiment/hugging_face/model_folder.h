#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/core/settings/settings.h>

namespace lockstep {

Settings read_json_settings(const std::filesystem::path& file);

/// The same, but empty if there is no such file.
Settings read_side_file(const std::filesystem::path& file);

enum class SideFiles { read, skip };

/// A Hugging Face folder's config.json, with the `pooling` of a sentence-transformers folder. Its side files
/// add that library's other settings.
Settings read_model_config(const std::filesystem::path& folder, SideFiles side_files = SideFiles::read);

/// Its generation_config.json, or else the keys of config.json that transformers would take for it.
Settings read_generation_settings(const std::filesystem::path& folder);

/// The folder of the section's `from`, if it has that. Refuses one that is not there.
std::optional<std::filesystem::path> base_folder_of(const Settings& model);

/// If the section `model` has `from`, lays it over that folder's config and returns the folder.
std::optional<std::filesystem::path> inherit_from_folder(const Settings& model,
                                                         SideFiles side_files = SideFiles::read);

/// A config.json with `rope_theta` and `rope_scaling`, which all versions of transformers read. Version 4
/// ignores `rope_parameters` without a word.
std::string respell_rope(std::string_view config);

/// What a config.json's `id2label` calls each of this many classes, or nothing if it does not name just
/// those.
std::vector<std::string> class_names_in(const Settings& model, int64_t classes);

/// A run folder's final model, or else the path itself.
std::filesystem::path model_in(const std::filesystem::path& folder_or_run);

bool is_run_or_checkpoint(const std::filesystem::path& folder);

}  // namespace lockstep
