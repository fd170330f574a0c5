#pragma once

#include <vector>

#include <lockstep/kernels/attention.h>
#include <lockstep/nn/language_model.h>

namespace lockstep {

/// transformers' LlamaConfig, with its defaults.
struct LlamaConfig {
  explicit LlamaConfig(const Settings& settings);

  ModelTraits traits() const;
  int64_t query_width() const { return int64_t{layout.heads} * layout.head_dim; }
  int64_t key_width() const { return int64_t{layout.kv_heads} * layout.head_dim; }

  int64_t vocabulary, positions, width, layers, inner_width;
  HeadLayout layout;
  std::vector<float> rope_frequencies;
  double attention_dropout;
  double norm_epsilon;
  float deviation;
  bool attention_bias, mlp_bias, tied;
};

}  // namespace lockstep
