#pragma once

#include <filesystem>
#include <optional>

#include <lockstep/experiment/config.h>
#include <lockstep/experiment/model_outline.h>

// `model.tokenizer`: another tokenizer than that of `model.from`, which has tokens added to it.
namespace lockstep {

std::optional<std::filesystem::path> find_tokenizer_folder(const Settings& model);

/// Keys that give a model of this config so many tokens.
Settings with_vocabulary(const Settings& config, int64_t tokens);

/// That of a folder's config.json, or 0 if it gives none.
int64_t stored_vocabulary_of(const std::filesystem::path& folder);

/// Has the section `model` make room for its tokenizer, unless it sets the size itself. It comes before the
/// base's config is laid under it. Refuses a tokenizer that has other words at the base's ids, and returns
/// whether any token is new.
bool make_room_for_tokens(const Settings& model, const std::optional<std::filesystem::path>& base);

/// New tokens have to be learnt, so this makes a frozen embedding and head trainable. Returns whether it did.
bool train_vocabulary(const ModelOutline& model, Config& config);

}  // namespace lockstep
