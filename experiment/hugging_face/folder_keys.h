#pragma once

#include <string_view>

#include <lockstep/core/settings/settings.h>

// What a Hugging Face folder may say without being read. All else is honoured by its reader, or refused here.
namespace lockstep {

enum class FolderFile { config, generation, preprocessor, sentence_model, sentence_encoder, pooling };

/// Refuses a key that the file's reader has not asked for, unless it is listed as one that changes nothing,
/// or has the value with which it changes nothing.
void refuse_unread_keys(const Settings& file, FolderFile kind);

/// Whether the key steers generation. Folders without a generation_config.json have those in config.json.
bool steers_generation(std::string_view key);

}  // namespace lockstep
