#pragma once

#include <filesystem>

#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/nn/model.h>

// The folder `model.from`: whether it can be run, and what a run takes from it besides config and weights.
namespace lockstep {

/// Whether `architectures` names a class whose head Lockstep does not have, such as one that labels tokens.
bool has_foreign_head(const Settings& model, const ModelTraits& traits);

/// Refuses a folder that transformers or sentence-transformers would run as another model than the one that
/// has been built from `model`. A model that `trains` may replace the folder's head.
void check_folder(const std::filesystem::path& folder, const Settings& model, const ModelTraits& traits,
                  bool trains);

/// A run takes those things once, when it begins. This gives its later jobs the ones that its checkpoint has.
void keep_folder_defaults(const ModelMetadata& saved, Config& config);

/// Where only adapters or `finetune.trainable` would be trained, adds the tensors of a head that has yet to
/// learn its task. Returns whether there were any. Refuses a `finetune.freeze` that covers one.
bool train_new_head(const std::filesystem::path& folder, const ModelOutline& model, Config& config);

/// Has an embedding model read its texts as sentence-transformers would give them to it: cut to its limit,
/// and after its default prompt.
void settle_sentences(const std::optional<std::filesystem::path>& folder, bool trains, Config& config);

}  // namespace lockstep
