#pragma once

#include <filesystem>

// A run lists the hash of each model that it writes, and so can tell one that a user has put in its place.
namespace lockstep {

/// For a run that has no list yet. A model that is there counts as its own.
void start_list_of_models(const std::filesystem::path& run);

/// Adds the model in `draft`, before that moves into the run.
void list_model(const std::filesystem::path& run, const std::filesystem::path& draft);

/// Throws a `config` error if the run's model folder holds a model that is not on its list.
void refuse_foreign_model(const std::filesystem::path& run);

}  // namespace lockstep
