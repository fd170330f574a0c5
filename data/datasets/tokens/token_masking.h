#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

/// BERT's masking. Each token that is not special becomes a target with some probability. Of those, 80% are
/// replaced by the mask token and 10% by any token, and 10% stay.
///
/// Checkpoints hold only a position, so this function is a file format: it must never change.
struct TokenMasking {
  /// Masks the tokens of a text in place, and sets the targets of those that it chose. Without a draw, the
  /// choice depends on the sample's number.
  void apply(std::span<int32_t> tokens, std::span<int32_t> targets, int64_t sample,
             std::optional<Draw> draw) const;

  double probability = 0.15;
  int32_t mask_token = 0;
  std::vector<int32_t> special_tokens;  ///< Sorted.
  int64_t vocabulary = 0;
};

}  // namespace lockstep
