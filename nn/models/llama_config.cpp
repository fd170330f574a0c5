#include "llama_config.h"

#include <algorithm>

#include <fmt/format.h>

#include "common_keys.h"
#include "rope_config.h"

namespace lockstep {
namespace {

const Key kWindowKey =
    about("sliding_window", "How many of the latest tokens attention sees; null for all", "4096");

// transformers tells a null, which is no window, from an absent key, which is the default.
int read_window(const Settings& settings) {
  settings.accept({kWindowKey});
  if (settings.is_null("sliding_window")) return 0;
  return static_cast<int>(settings.get<int64_t>(kWindowKey, 4096, kTableRows));
}

/// Qwen's windows: off unless asked for, and then on the later layers or on those that are listed.
struct QwenWindows {
  explicit QwenWindows(const Settings& settings)
      : size(settings.get<bool>(about("use_sliding_window", "Whether some layers have a window"), false)
                 ? read_window(settings)
                 : 0),
        full_layers(settings.get<int64_t>(about("max_window_layers", "The first layers, which have none"), 28,
                                          at_least(0))),
        types(settings.find<std::vector<std::string>>(about(
            "layer_types", "In place of that, `full_attention` or `sliding_attention` for each layer"))) {
    settings.accept({kWindowKey});
  }

  void apply(const Settings& settings, std::vector<int>& windows) const {
    if (types && types->size() != windows.size())
      settings.refuse("layer_types", fmt::format("the model has {} layers", windows.size()));
    for (int64_t layer = 0; layer < std::ssize(windows); ++layer) {
      const bool slides = types ? (*types)[layer] != "full_attention" : layer >= full_layers;
      if (types && slides && ((*types)[layer] != "sliding_attention" || size == 0)) {
        settings.refuse("layer_types",
                        "each must be full_attention, or sliding_attention with use_sliding_window");
      }
      windows[layer] = slides ? size : 0;
    }
  }

  int size;
  int64_t full_layers;
  std::optional<std::vector<std::string>> types;
};

}  // namespace

LlamaConfig LlamaConfig::llama(const Settings& settings) {
  const bool attention_bias =
      settings.get<bool>(about("attention_bias", "Whether attention's projections have biases"), false);
  const bool mlp_bias = settings.get<bool>(about("mlp_bias", "Whether the MLP's layers have biases"), false);
  settings.accept({"pretraining_tp"});
  LlamaConfig config(settings, {"LlamaForCausalLM", 32000, 2048, 11008});
  // transformers refuses this even if head_dim is given, and so would not load the result.
  if (config.width % config.layout.heads != 0)
    settings.refuse("num_attention_heads", fmt::format("must divide hidden_size = {}", config.width));
  config.qkv_bias = config.output_bias = attention_bias;
  config.mlp_bias = mlp_bias;
  return config;
}

LlamaConfig LlamaConfig::mistral(const Settings& settings) {
  const int window = read_window(settings);
  LlamaConfig config(settings, {"MistralForCausalLM", 32000, 131072, 14336, 8});
  std::ranges::fill(config.windows, window);
  return config;
}

LlamaConfig LlamaConfig::qwen2(const Settings& settings) {
  const QwenWindows windows(settings);
  LlamaConfig config(settings, {"Qwen2ForCausalLM", 151936, 32768, 22016, 32});
  windows.apply(settings, config.windows);
  config.qkv_bias = true;
  return config;
}

LlamaConfig LlamaConfig::qwen3(const Settings& settings) {
  const QwenWindows windows(settings);
  const bool attention_bias =
      settings.get<bool>(about("attention_bias", "Whether attention's projections have biases"), false);
  LlamaConfig config(settings, {"Qwen3ForCausalLM", 151936, 32768, 22016, 32, 128});
  windows.apply(settings, config.windows);
  config.qkv_bias = config.output_bias = attention_bias;
  config.head_norm_epsilon = config.norm_epsilon;
  return config;
}

LlamaConfig::LlamaConfig(const Settings& settings, const Defaults& defaults)
    : architecture(defaults.architecture) {
  read_task(settings, {Task::causal_lm});
  vocabulary = settings.get<int64_t>(kVocabularyKey, defaults.vocabulary, kTableRows);
  positions = settings.get<int64_t>(kPositionsKey, defaults.positions, kTableRows);
  width = settings.get<int64_t>(kWidthKey, 4096, kWidth);
  inner_width = settings.get<int64_t>(kInnerWidthKey, defaults.inner_width, kWidth);
  layers = settings.get<int64_t>(kLayersKey, 32, kLayerCount);
  const auto heads = settings.get<int64_t>(kHeadsKey, 32, kHeadCount);
  const auto kv_heads = settings.get<int64_t>(
      about("num_key_value_heads", "The key and value heads, which the query heads share",
            defaults.kv_heads ? "" : "`num_attention_heads`"),
      defaults.kv_heads.value_or(heads), kHeadCount);
  const auto head_dim =
      settings.get<int64_t>(about("head_dim", "The elements of a head",
                                  defaults.head_dim ? "" : "`hidden_size` / `num_attention_heads`"),
                            defaults.head_dim.value_or(width / heads), kWidth);
  settings.choice<bool>(about("hidden_act", "The activation function of the MLP's gate"),
                        {{"silu", true}, {"swish", true}}, true);
  attention_dropout =
      settings.get<double>(about("attention_dropout", "Dropout of the attention weights"), 0, kProbability);
  norm_epsilon =
      settings.get<double>(about("rms_norm_eps", "Is added to the mean square in each norm"), 1e-6, above(0));
  deviation = static_cast<float>(settings.get<double>(kDeviationKey, 0.02, at_least(0)));
  tied = settings.get<bool>(kTiedKey, false);
  const RopeConfig rope(settings);

  settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
  if (width % heads != 0 && (head_dim == 0 || head_dim % 2 != 0))
    settings.refuse("num_attention_heads", fmt::format("must divide hidden_size = {}", width));
  if (heads % kv_heads != 0) {
    settings.refuse("num_key_value_heads", fmt::format("must divide num_attention_heads = {}", heads));
  }
  if (head_dim == 0 || head_dim % 2 != 0 || head_dim > SelfAttention::kLargestHead) {
    settings.refuse(
        "head_dim",
        fmt::format("must be even and at most {}; by default it is hidden_size / num_attention_heads",
                    SelfAttention::kLargestHead));
  }
  layout = {static_cast<int>(heads), static_cast<int>(kv_heads), static_cast<int>(head_dim)};
  rope_frequencies = rope.frequencies(layout.head_dim);
  windows.resize(layers);
}

ModelTraits LlamaConfig::traits() const {
  ModelTraits traits{
      .task = Task::causal_lm,
      .inputs = Inputs::tokens,
      .vocabulary = vocabulary,
      .positions = positions,
      .positions_key = "max_position_embeddings",
      .folders = {
          .architecture = architecture, .base_prefix = "model.", .ignorable = {"rotary_emb.inv_freq"}}};
  if (tied) traits.folders.copies["lm_head.weight"] = "model.embed_tokens.weight";
  return traits;
}

}  // namespace lockstep
