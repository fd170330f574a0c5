#pragma once

#include <lockstep/experiment/hugging_face/weight_source.h>

// The folders of the models that a loss consults: see FrozenModel.
namespace lockstep {

struct FrozenModelFolder {
  /// Refuses a model that does not read what the trained one does.
  FrozenModelFolder(const FrozenModelSource& source, const ModelTraits& trained);

  std::string prefix;  ///< Of its tensors' names in a program.
  std::filesystem::path folder;
  ModelOutline model;
};

/// For LayerOptions::model_in_folder.
std::unique_ptr<Model> build_model_in_folder(const std::string& folder, const Scope& root);

/// Takes their tensors from their folders, and all others from `trained`.
WeightSource with_frozen_models(WeightSource trained, std::span<const FrozenModelFolder> models);

}  // namespace lockstep
