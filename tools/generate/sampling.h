#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

/// How the next token is chosen. The filters apply in this order, as in transformers.
struct Sampling {
  /// `uniform` is in [0, 1). A logit of minus infinity rules its token out.
  int32_t choose(std::span<const float> logits, double uniform) const;

  double temperature = 0;  ///< 0 takes the likeliest token.
  int64_t top_k = 0;       ///< 0 for no limit.
  double top_p = 1;        ///< Keeps the fewest likeliest tokens that have this much probability together.
  double min_p = 0;        ///< Keeps those that have this share of the likeliest token's probability.
};

/// How a text so far, its prompt included, changes the logits of its next token.
struct Penalties {
  /// A token that is ruled out gets minus infinity. `is_first` says that the text is only the prompt.
  void apply(std::span<const int32_t> text, bool is_first, std::span<float> logits) const;

  double repetition = 1;  ///< Shrinks the positive logits of the text's tokens, and stretches the negative.
  int64_t unique_ngram = 0;  ///< No run of so many tokens may come twice; 0 for no such rule.
  std::vector<std::vector<int64_t>> bad_words;  ///< Runs of tokens that are never completed.
  std::vector<int64_t> never;
  std::vector<int64_t> never_first;
};

}  // namespace lockstep
