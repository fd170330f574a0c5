#pragma once

#include <lockstep/kernels/ops/vocabulary/cross_entropy.h>
#include <lockstep/nn/recording.h>

namespace lockstep {

/// Tensor cores lose much of their speed on a size like 50,257.
constexpr int64_t kTensorCoreRows = 64;

/// The logits themselves if the cap is 0.
Tensor soft_capped(Tensor logits, double cap);

/// One call of an LmHead that goes through the tokens a chunk at a time, so that only a chunk's logits exist.
/// Backward makes them again. Ranks that share the vocabulary exchange two numbers a token.
struct ChunkedHead {
  /// See LmHead. `correct` may be null.
  Tensor cross_entropy(Tensor* correct) const;
  Tensor log_probabilities() const;

  Tensor hidden, weight, bias, targets;
  std::optional<Recording::Scored> scored;
  VocabularyShard shard;
  double soft_cap;
  const LayerOptions& options;

  // For `cross_entropy`: see LmHead.
  struct Teaching {
    std::shared_ptr<const ChunkedHead> teacher;
    double temperature, weight;
    Tensor one;
  };
  std::optional<Teaching> teaching;
  Tensor sources, by_source;
};

}  // namespace lockstep
