#pragma once

#include <lockstep/lockstep.h>

namespace lockstep {

/// transformers' GPT2Config, with its defaults.
struct Gpt2Config {
  explicit Gpt2Config(const Settings& settings);

  ModelTraits traits() const;

  int64_t vocabulary, positions, width, layers, inner_width;
  int heads;
  ActivationKind activation;
  double embedding_dropout, attention_dropout, residual_dropout;
  double norm_epsilon;
  float deviation;
  bool scales_by_head_dim, scales_by_layer, tied;
};

}  // namespace lockstep
