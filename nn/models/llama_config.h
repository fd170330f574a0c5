#pragma once

#include <vector>

#include <lockstep/lockstep.h>

namespace lockstep {

/// transformers' configs of Llama and its relatives, each with its own keys and defaults.
struct LlamaConfig {
  static LlamaConfig llama(const Settings& settings);
  static LlamaConfig mistral(const Settings& settings);
  static LlamaConfig qwen2(const Settings& settings);
  static LlamaConfig qwen3(const Settings& settings);

  ModelTraits traits() const;
  int64_t query_width() const { return int64_t{layout.heads} * layout.head_dim; }
  int64_t key_width() const { return int64_t{layout.kv_heads} * layout.head_dim; }

  int64_t vocabulary, positions, width, layers, inner_width;
  SelfAttention::Heads layout;
  std::vector<float> rope_frequencies;
  double attention_dropout;
  double norm_epsilon;
  float deviation;
  bool qkv_bias = false, output_bias = false, mlp_bias = false, tied;
  std::vector<int> windows;  ///< Of each layer; 0 for none.
  std::optional<double> head_norm_epsilon;
  std::string architecture;

 private:
  struct Defaults {
    std::string architecture;
    int64_t vocabulary, positions, inner_width;
    std::optional<int64_t> kv_heads, head_dim;  ///< If absent, they follow from the heads.
  };

  /// Reads the keys that all share. The family's own must have been asked for.
  LlamaConfig(const Settings& settings, const Defaults& defaults);
};

}  // namespace lockstep
