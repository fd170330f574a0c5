#pragma once

#include <lockstep/experiment/hugging_face/weight_source.h>

// The folders of the models that a loss consults: see FrozenModel.
namespace lockstep {

/// What those are held against.
struct TrainedModel {
  const Settings& config;
  const ModelOutline& outline;
  std::optional<std::filesystem::path> folder;
  std::optional<std::filesystem::path> tokenizer;  ///< Its folder.
};

struct FrozenModelFolder {
  /// Refuses a model that does not read what the trained one does.
  FrozenModelFolder(const FrozenModelSource& source, const TrainedModel& trained);

  std::string prefix;                           ///< Of its tensors' names in a program.
  std::optional<std::filesystem::path> folder;  ///< Absent for the start of a model with fresh weights.
  bool is_start = false;                        ///< Whether it is the trained model as it starts.
  Settings config;
  ModelOutline model;
};

/// Takes their tensors from their folders, and all others from `trained`.
WeightSource with_frozen_models(WeightSource trained, std::span<const FrozenModelFolder> models,
                                uint64_t seed);

}  // namespace lockstep
