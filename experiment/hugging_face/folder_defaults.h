#pragma once

#include <lockstep/experiment/hugging_face/model_metadata.h>

// What a run takes from the folder `model.from` besides its config.json and its weights.
namespace lockstep {

/// A run takes those things once, when it begins. This gives its later jobs the ones that its checkpoint has.
void keep_folder_defaults(const ModelMetadata& saved, Config& config);

/// Where only adapters or `finetune.trainable` would be trained, adds the tensors of a head that has yet to
/// learn its task. Returns whether there were any. Refuses a `finetune.freeze` that covers one.
bool train_new_head(const std::filesystem::path& folder, const ModelOutline& model, Config& config);

/// Has an embedding model read its texts as sentence-transformers would give them to it: cut to its limit,
/// and after its default prompt.
void settle_sentences(const std::optional<std::filesystem::path>& folder, bool trains, Config& config);

}  // namespace lockstep
