#pragma once

#include <filesystem>
#include <optional>
#include <string>

// The models that Hugging Face's libraries have downloaded. Nothing here downloads one.
namespace lockstep {

/// The cache's snapshot of a model such as `org/model` or `org/model@revision`. A path that exists, or a name
/// that is not in the cache, stands for itself.
std::filesystem::path find_model(const std::string& name);

/// `org/model@commit`, if find_model takes the name from the cache.
std::optional<std::string> pinned_model_name(const std::string& name);

/// The advice for a name for which there is no folder.
std::string how_to_get_model(const std::string& name);

}  // namespace lockstep
