#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include <lockstep/nn/model.h>

// What sentence-transformers reads in a folder besides the model.
namespace lockstep {

constexpr const char* kModulesFile = "modules.json";
constexpr const char* kSentenceModelFile = "config_sentence_transformers.json";

/// All that it does after the encoder but normalising, such as "mean" or "cls+Dense". A model that embeds
/// refuses what it cannot do. Empty if the folder does not say.
std::string sentence_pooling(const std::filesystem::path& folder);

/// The keys under which a model's config holds its other settings. Exports have them in its files instead.
inline constexpr std::array kSentenceKeys{"default_max_length", "default_prompt", "normalize",
                                          "truncate_dim"};

/// Those of them that the folder sets, as JSON.
std::string sentence_keys(const std::filesystem::path& folder);

/// The two that say what happens to a text before the model sees it.
struct SentenceDefaults {
  explicit SentenceDefaults(const Settings& model);

  std::optional<int64_t> max_length;
  std::string prompt;
};

/// Refuses settings with which it would give other vectors than Lockstep does.
void check_sentence_settings(const std::filesystem::path& folder);

/// The files, by name, with which a model that is trained from the folder keeps the settings that still hold.
std::map<std::string, std::string> sentence_files_for(const Settings& model, Task task,
                                                      const std::optional<std::filesystem::path>& folder);

}  // namespace lockstep
