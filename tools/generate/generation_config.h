#pragma once

#include <filesystem>

#include <lockstep/tools/generate/completion.h>

namespace lockstep {

/// What a command line says in the place of a folder's settings.
struct GenerationChoices {
  std::optional<int64_t> max_tokens;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
};

/// The rules by which transformers' `generate` would run the folder, but for the seed. Refuses those that
/// Lockstep cannot follow.
CompletionRules read_generation_config(const std::filesystem::path& folder, const GenerationChoices& choices,
                                       int64_t vocabulary);

}  // namespace lockstep
