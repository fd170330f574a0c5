#pragma once

#include <filesystem>
#include <functional>

#include <lockstep/distributed/transport/world.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

// A run's model folder. A run lists the hash of each model that it writes, and so can tell one that a user
// has put in its place.
namespace lockstep {

/// Has `write` fill an empty folder, and only then moves its files to `folder`. An earlier model's files go,
/// and all others stay. A folder that is new appears whole.
void publish_model(const std::filesystem::path& folder,
                   const std::function<void(const std::filesystem::path&)>& write);

/// For a run that has no list yet. A model that is there counts as its own.
void start_list_of_models(const std::filesystem::path& run);

/// Adds the model in `draft`, before that moves into the run.
void list_model(const std::filesystem::path& run, const std::filesystem::path& draft);

/// Throws a `config` error if the run's model folder holds a model that is not on its list.
void refuse_foreign_model(const std::filesystem::path& run);

/// If the path is a run that has gone on since it wrote its model, the weights that this model would have
/// now. Otherwise empty. All ranks call it.
WeightSource weights_newer_than_model(const std::filesystem::path& folder_or_run, const World& world);

}  // namespace lockstep
