#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

/// How the next token is chosen. The three filters apply in this order, as in transformers.
struct Sampling {
  /// `uniform` is in [0, 1). Refuses logits that are not finite.
  int32_t choose(std::span<const float> logits, double uniform) const;

  double temperature = 0;  ///< 0 takes the likeliest token.
  int64_t top_k = 0;       ///< 0 for no limit.
  double top_p = 1;        ///< Keeps the fewest likeliest tokens that have this much probability together.
};

}  // namespace lockstep
