#pragma once

#include <cstdint>
#include <span>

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

}  // namespace lockstep
