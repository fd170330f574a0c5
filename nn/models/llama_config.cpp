#include "llama_config.h"

#include <algorithm>

#include <fmt/format.h>

#include "common_keys.h"

namespace lockstep {
namespace {

Key window_key(int fallback) {
  return about("sliding_window", "How many of the latest tokens attention sees; null for all",
               fallback > 0 ? std::to_string(fallback) : "");
}

/// Qwen's windows: off unless asked for, and then on the later layers or on those that are listed.
struct QwenWindows {
  explicit QwenWindows(const Settings& settings)
      : size(settings.get<bool>(about("use_sliding_window", "Whether some layers have a window"), false)
                 ? read_window(settings)
                 : 0),
        full_layers(settings.get<int64_t>(about("max_window_layers", "The first layers, which have none"), 28,
                                          at_least(0))),
        types(settings, "In place of that, `full_attention` or `sliding_attention` for each layer") {
    settings.accept({window_key(4096)});
  }

  void apply(std::vector<SelfAttention::Options>& layers) const {
    for (int64_t i = 0; i < std::ssize(layers); ++i)
      layers[i].window = types.window_of(i, std::ssize(layers), size, i >= full_layers);
  }

  int size;
  int64_t full_layers;
  LayerTypes types;
};

}  // namespace

bool read_attention_bias(const Settings& settings, bool fallback) {
  return settings.get<bool>(about("attention_bias", "Whether attention's projections have biases"), fallback);
}

bool read_mlp_bias(const Settings& settings) {
  return settings.get<bool>(about("mlp_bias", "Whether the MLP's layers have biases"), false);
}

void accept_copy_of_own_code(const Settings& settings, std::string_view architecture) {
  if (!settings.has("auto_map")) return;
  const auto code = settings.section("auto_map").find<std::string>("AutoModelForCausalLM");
  if (code && !code->ends_with(fmt::format(".{}", architecture)))
    settings.refuse("auto_map", "it asks for the folder's own Python code");
}

int read_window(const Settings& settings, int fallback) {
  const Key key = window_key(fallback);
  settings.accept({key});
  if (settings.is_null("sliding_window")) return 0;
  return static_cast<int>(fallback > 0 ? settings.get<int64_t>(key, fallback, kTableRows)
                                       : settings.find<int64_t>(key, kTableRows).value_or(0));
}

LayerTypes::LayerTypes(const Settings& settings, std::string_view meaning)
    : settings_(settings), types_(settings.find<std::vector<std::string>>(about("layer_types", meaning))) {}

int LayerTypes::window_of(int64_t layer, int64_t layers, int size, bool usually) const {
  if (!types_) return usually ? size : 0;
  if (std::ssize(*types_) != layers)
    settings_.refuse("layer_types", fmt::format("the model has {} layers", layers));
  if ((*types_)[layer] == "full_attention") return 0;
  if ((*types_)[layer] != "sliding_attention" || size == 0)
    settings_.refuse("layer_types",
                     "each must be full_attention, or sliding_attention with a window: see sliding_window "
                     "and use_sliding_window");
  return size;
}

LlamaConfig LlamaConfig::llama(const Settings& settings) {
  const bool attention_bias = read_attention_bias(settings);
  const bool mlp_bias = read_mlp_bias(settings);
  settings.accept({"pretraining_tp"});
  LlamaConfig config(settings, {"Llama", 32000, 2048, 11008});
  // transformers refuses this even if head_dim is given, and so would not load the result.
  if (config.width % config.layout.heads != 0)
    settings.refuse("num_attention_heads", fmt::format("must divide hidden_size = {}", config.width));
  config.qkv_bias = config.output_bias = attention_bias;
  config.mlp_bias = mlp_bias;
  return config;
}

LlamaConfig LlamaConfig::mistral(const Settings& settings) {
  const int window = read_window(settings);
  LlamaConfig config(settings, {"Mistral", 32000, 131072, 14336, 8});
  for (SelfAttention::Options& layer : config.attention) layer.window = window;
  return config;
}

LlamaConfig LlamaConfig::qwen2(const Settings& settings) {
  const QwenWindows windows(settings);
  LlamaConfig config(settings, {"Qwen2", 151936, 32768, 22016, 32});
  windows.apply(config.attention);
  config.qkv_bias = true;
  return config;
}

LlamaConfig LlamaConfig::qwen3(const Settings& settings) {
  const QwenWindows windows(settings);
  const bool attention_bias = read_attention_bias(settings);
  LlamaConfig config(settings, {"Qwen3", 151936, 32768, 22016, 32, 128});
  windows.apply(config.attention);
  config.qkv_bias = config.output_bias = attention_bias;
  config.normalise_queries_and_keys();
  return config;
}

LlamaConfig::LlamaConfig(const Settings& settings, Defaults defaults)
    : folders{.architecture = defaults.name + "ForCausalLM",
              .base_prefix = "model.",
              .ignorable = {"rotary_emb.inv_freq"},
              .classes = {defaults.name + "ForCausalLM", defaults.name + "Model"}} {
  read_task(settings, {Task::causal_lm});
  vocabulary = settings.get<int64_t>(kVocabularyKey, defaults.vocabulary, kTableRows);
  positions = settings.get<int64_t>(kPositionsKey, defaults.positions, kTableRows);
  width = settings.get<int64_t>(kWidthKey, defaults.width, kWidth);
  if (defaults.inner_width == 0) settings.accept({"intermediate_size"});
  inner_width =
      defaults.inner_width == 0 ? 0 : settings.get<int64_t>(kInnerWidthKey, defaults.inner_width, kWidth);
  const auto layers = settings.get<int64_t>(kLayersKey, defaults.layers, kLayerCount);
  const auto heads = settings.get<int64_t>(kHeadsKey, defaults.heads, kHeadCount);
  const auto kv_heads = settings.get<int64_t>(
      about("num_key_value_heads", "The key and value heads, which the query heads share",
            defaults.kv_heads ? "" : "`num_attention_heads`"),
      defaults.kv_heads.value_or(heads), kHeadCount);
  if (defaults.rotated_alone > 0) settings.accept({"head_dim"});
  const int64_t head_dim =
      defaults.rotated_alone > 0
          ? defaults.rotated_alone
          : settings.get<int64_t>(about("head_dim", "The elements of a head",
                                        defaults.head_dim ? "" : "`hidden_size` / `num_attention_heads`"),
                                  defaults.head_dim.value_or(width / heads), kWidth);
  if (defaults.reads_hidden_act)
    settings.choice<bool>(about("hidden_act", "The activation function of the MLP's gate"),
                          {{"silu", true}, {"swish", true}}, true);
  const double dropout =
      settings.get<double>(about("attention_dropout", "Dropout of the attention weights"), 0, kProbability);
  norm_epsilon = settings.get<double>(about("rms_norm_eps", "Is added to the mean square in each norm"),
                                      defaults.norm_epsilon, above(0));
  deviation = static_cast<float>(settings.get<double>(kDeviationKey, 0.02, at_least(0)));
  tied = settings.get<bool>(kTiedKey, defaults.tied);
  defaults.rope.positions = positions;
  rope.emplace(settings, defaults.rope);
  if (defaults.window_rope) {
    defaults.window_rope->positions = positions;
    window_rope.emplace(settings, *defaults.window_rope);
  }
  short_length = rope->short_length();
  if (const auto other = window_rope ? window_rope->short_length() : std::nullopt) {
    if (std::exchange(short_length, other).value_or(*other) != *other)
      settings.refuse("rope_parameters", "all layers must take their long factors from the same length on");
  }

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
  SelfAttention::Options options{.layout = layout, .dropout = dropout};
  rope->apply(options);
  whole_head_scale = rope->whole_head_scale();
  attention.assign(layers, options);
}

LlamaConfig LlamaConfig::multimodal(const Settings& settings, LlamaConfig (*read_text)(const Settings&),
                                    bool is_tied_by_default) {
  read_task(settings, {Task::causal_lm});
  const Settings text =
      settings.section(about("text_config", "The keys of the text model, which alone is trained"));
  text.accept({"model_type", "dtype", "torch_dtype", "use_cache", "bos_token_id", "eos_token_id",
               "pad_token_id", "architectures"});
  settings.accept({"vision_config", "initializer_range", "mm_tokens_per_image", "boi_token_index",
                   "eoi_token_index", "image_token_index", "language_model_only"});
  const bool tied = settings.get<bool>(kTiedKey, text.find<bool>(kTiedKey).value_or(is_tied_by_default));
  LlamaConfig config = read_text(text);
  text.record<bool>(kTiedKey, config.tied = tied);
  config.base = "model.language_model";
  FolderConventions& folders = config.folders;
  const std::string name = folders.architecture.substr(0, folders.architecture.rfind("ForCausalLM"));
  folders.architecture = name + "ForConditionalGeneration";
  folders.classes = {folders.architecture, name + "Model"};
  folders.is_multimodal = true;
  return config;
}

void LlamaConfig::set_window(int64_t layer, int size) {
  attention[layer].window = size;
  if (size > 0 && window_rope) window_rope->apply(attention[layer]);
}

void LlamaConfig::normalise_queries_and_keys(bool spans_heads) {
  for (SelfAttention::Options& layer : attention) {
    layer.head_norm_epsilon = norm_epsilon;
    layer.norm_spans_heads = spans_heads;
    layer.norm_gain_offset = gain_offset;
  }
}

ModelTraits LlamaConfig::traits() const {
  ModelTraits traits{.task = Task::causal_lm,
                     .inputs = Inputs::tokens,
                     .vocabulary = vocabulary,
                     .positions = positions,
                     .positions_key = "max_position_embeddings",
                     .short_length = short_length,
                     .folders = folders};
  if (tied) traits.folders.copies["lm_head.weight"] = base + ".embed_tokens.weight";
  return traits;
}

}  // namespace lockstep
