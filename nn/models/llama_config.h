#pragma once

#include <vector>

#include <lockstep/lockstep.h>

#include "rope_config.h"

namespace lockstep {

/// transformers' configs of Llama and its relatives, each with its own keys and defaults.
struct LlamaConfig {
  static LlamaConfig llama(const Settings& settings);
  static LlamaConfig mistral(const Settings& settings);
  static LlamaConfig qwen2(const Settings& settings);
  static LlamaConfig qwen3(const Settings& settings);
  static LlamaConfig smollm3(const Settings& settings);
  static LlamaConfig olmo2(const Settings& settings);
  static LlamaConfig olmo3(const Settings& settings);
  static LlamaConfig phi3(const Settings& settings);
  static LlamaConfig gemma3(const Settings& settings);

  /// Where a block normalises: the input of each sublayer, its output, or both.
  enum class Norms { before, after, both };

  ModelTraits traits() const;
  int64_t query_width() const { return int64_t{layout.heads} * layout.head_dim; }
  int64_t key_width() const { return int64_t{layout.kv_heads} * layout.head_dim; }

  int64_t vocabulary, positions, width, inner_width;
  SelfAttention::Heads layout;
  std::vector<SelfAttention::Options> attention;  ///< Of each layer.
  std::optional<int64_t> longest;                 ///< See RopeConfig.
  ActivationKind activation = ActivationKind::silu;
  Norms norms = Norms::before;
  double norm_epsilon;
  double gain_offset = 0;
  double residual_dropout = 0;
  double soft_cap = 0;
  float deviation;
  bool qkv_bias = false, output_bias = false, mlp_bias = false, tied;
  bool has_fused_weights = false;  ///< Files hold `qkv_proj` and `gate_up_proj`.
  bool scales_embeddings = false;
  std::string architecture;

 private:
  struct Defaults {
    std::string architecture;
    int64_t vocabulary, positions, inner_width;
    std::optional<int64_t> kv_heads, head_dim;  ///< If absent, they follow from the heads.
    int64_t width = 4096, layers = 32, heads = 32;
    double norm_epsilon = 1e-6;
    bool tied = false;
    bool reads_hidden_act = true;
    RopeConfig::Family rope;
    std::optional<RopeConfig::Family> window_rope;  ///< Of layers with a window, if that differs.
  };

  /// Reads the keys that all share. The family's own must have been asked for.
  LlamaConfig(const Settings& settings, Defaults defaults);

  void set_window(int64_t layer, int size);
  void normalise_queries_and_keys(bool spans_heads = false);

  std::optional<RopeConfig> window_rope_;
};

// The keys that several of them have.

bool read_attention_bias(const Settings& settings);
bool read_mlp_bias(const Settings& settings);

/// 0 for none. transformers tells a null, which is no window, from an absent key, which is the default.
int read_window(const Settings& settings, int fallback = 4096);

/// The key `layer_types`.
class LayerTypes {
 public:
  LayerTypes(const Settings& settings, std::string_view meaning);

  /// The layer's window: `size` if the key says that it has one, or if there is no key and it `usually` has.
  int window_of(int64_t layer, int64_t layers, int size, bool usually) const;

 private:
  Settings settings_;
  std::optional<std::vector<std::string>> types_;
};

}  // namespace lockstep
