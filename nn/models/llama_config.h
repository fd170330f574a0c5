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
  static LlamaConfig gemma3_text(const Settings& settings);
  static LlamaConfig gemma3(const Settings& settings);

  /// The text model that `read_text` finds in the section `text_config`.
  static LlamaConfig multimodal(const Settings& settings, LlamaConfig (*read_text)(const Settings&),
                                bool is_tied_by_default);

  struct Defaults {
    std::string name;  ///< What transformers' classes start with.
    int64_t vocabulary = 0, positions = 0;
    int64_t inner_width = 0;                    ///< 0 if no layer has Llama's MLP.
    std::optional<int64_t> kv_heads, head_dim;  ///< If absent, they follow from the heads.
    int64_t width = 4096, layers = 32, heads = 32;
    double norm_epsilon = 1e-6;
    bool tied = false;
    bool reads_hidden_act = true;
    RopeConfig::Family rope;
    std::optional<RopeConfig::Family> window_rope;  ///< Of layers with a window, if that differs.
    int rotated_alone =
        0;  ///< If not 0, `head_dim` is this and no key: the part of a latent head that turns.
  };

  /// Reads the keys that all share. The family's own must have been asked for.
  LlamaConfig(const Settings& settings, Defaults defaults);

  void set_window(int64_t layer, int size);
  void normalise_queries_and_keys(bool spans_heads = false);

  using Layer = std::function<Tensor(Tensor)>;
  /// Declares a layer under a block's scope, or gives none for Llama's own.
  using Maker = std::function<Layer(const Scope& block, const LlamaConfig& config, int64_t layer)>;

  /// Where a block normalises: the input of each sublayer, its output, or both.
  enum class Norms { before, after, both };

  ModelTraits traits() const;
  int64_t query_width() const { return int64_t{layout.heads} * layout.head_dim; }
  int64_t key_width() const { return int64_t{layout.kv_heads} * layout.head_dim; }

  int64_t vocabulary, positions, width, inner_width;
  SelfAttention::Heads layout;
  std::vector<SelfAttention::Options> attention;  ///< Of each layer.
  std::optional<int64_t> short_length;            ///< See ModelTraits.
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
  double whole_head_scale = 1;  ///< See RopeConfig.
  Maker make_mixer, make_mlp;   ///< May be empty.
  std::string base = "model";   ///< The path of all but the head.
  FolderConventions folders;
  std::optional<RopeConfig> rope;         ///< Always present.
  std::optional<RopeConfig> window_rope;  ///< See Defaults.
};

// The keys that several of them have.

bool read_attention_bias(const Settings& settings, bool fallback = false);
bool read_mlp_bias(const Settings& settings);

/// Some folders carry a copy of a class that transformers now has itself. Refuses any other code.
void accept_copy_of_own_code(const Settings& settings, std::string_view architecture);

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
