#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lockstep {

/// The files in a folder and below it, as paths within it and in natural order. Hidden ones are left out.
std::vector<std::string> visible_files_in(const std::filesystem::path& folder);

/// Refuses names of which some stand for training data and others for held-out data, as "train" and "test"
/// do.
void check_one_split(const std::filesystem::path& folder, const std::vector<std::string>& names);

/// Replaces each folder by its data files, which must be of one kind and one split. For a folder from
/// `save_to_disk`, they are those that it lists.
std::vector<std::filesystem::path> expand_folders(const std::vector<std::filesystem::path>& inputs);

}  // namespace lockstep
