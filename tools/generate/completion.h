#pragma once

#include <lockstep/tools/generate/decoder.h>
#include <lockstep/tools/generate/sampling.h>

namespace lockstep {

struct CompletionRules {
  Sampling sampling;
  Penalties penalties;
  uint64_t seed = 0;  ///< A draw depends on this, the prompt's index and the token's, and not on the batch.
  int64_t max_tokens = 1;
  int64_t min_tokens = 0;  ///< No end token comes before so many new ones.
  int64_t min_length = 0;  ///< The same, with the prompt's.
  std::vector<int64_t> end_tokens;
};

struct Completion {
  enum class End { not_yet, end_token, max_tokens, context };

  std::vector<int32_t> tokens;  ///< Without an end token.
  End end = End::not_yet;
};

/// Continues all prompts. A slot whose sequence has ended takes the next prompt at once, and that is read in
/// the same passes that move the others on. `report` hears of each new token, and of each end.
void complete_all(Decoder& decoder, std::span<const std::vector<int32_t>> prompts,
                  const CompletionRules& rules,
                  const std::function<void(size_t prompt, const Completion&)>& report);

}  // namespace lockstep
