// The configs of families that differ from Llama in more than their defaults.

#include <cmath>

#include <fmt/format.h>

#include "common_keys.h"
#include "llama_config.h"

namespace lockstep {
namespace {

constexpr std::string_view kTypesMeaning = "`full_attention` or `sliding_attention` for each layer";

// transformers cannot make the mask of a layer that slides without a window.
int read_needed_window(const Settings& settings) {
  const int window = read_window(settings);
  if (window == 0) settings.refuse("sliding_window", "it cannot be null. For no windows, set layer_types");
  return window;
}

}  // namespace

LlamaConfig LlamaConfig::smollm3(const Settings& settings) {
  const bool attention_bias = read_attention_bias(settings);
  const bool mlp_bias = read_mlp_bias(settings);
  const bool slides =
      settings.get<bool>(about("use_sliding_window", "Whether layers without rope have a window"), false);
  const int window = read_window(settings, 0);
  const LayerTypes types(settings, kTypesMeaning);
  const auto interval = settings.get<int64_t>(
      about("no_rope_layer_interval", "Every so many layers, one has no rope"), 4, at_least(1));
  const auto has_rope = settings.find<std::vector<int64_t>>(
      about("no_rope_layers", "In place of that, 1 for each layer that has rope and 0 for the others"),
      at_least(0).at_most(1));
  settings.accept({"pretraining_tp", "max_window_layers"});
  LlamaConfig config(settings, {.name = "SmolLM3",
                                .vocabulary = 128256,
                                .positions = 32768,
                                .inner_width = 11008,
                                .kv_heads = 4,
                                .width = 2048,
                                .layers = 36,
                                .heads = 16,
                                .tied = true,
                                .rope = {.theta = 2e6}});
  const int64_t layers = std::ssize(config.attention);
  if (has_rope && std::ssize(*has_rope) < layers)
    settings.refuse("no_rope_layers", fmt::format("the model has {} layers", layers));
  for (int64_t i = 0; i < layers; ++i) {
    const bool rotates = has_rope ? (*has_rope)[i] == 1 : (i + 1) % interval != 0;
    config.set_window(i, types.window_of(i, layers, slides ? window : 0, !rotates));
    if (!rotates) config.attention[i].rope_frequencies.clear();
  }
  config.qkv_bias = config.output_bias = attention_bias;
  config.mlp_bias = mlp_bias;
  config.folders.null_keys = {"pad_token_id"};
  return config;
}

LlamaConfig LlamaConfig::olmo2(const Settings& settings) {
  const bool attention_bias = read_attention_bias(settings);
  LlamaConfig config(
      settings,
      {.name = "Olmo2", .vocabulary = 50304, .positions = 2048, .inner_width = 11008, .norm_epsilon = 1e-5});
  config.qkv_bias = config.output_bias = attention_bias;
  config.norms = Norms::after;
  config.normalise_queries_and_keys(/*spans_heads=*/true);
  config.folders.null_keys = {"pad_token_id"};
  return config;
}

LlamaConfig LlamaConfig::olmo3(const Settings& settings) {
  const bool attention_bias = read_attention_bias(settings);
  const int window = read_needed_window(settings);
  const LayerTypes types(settings, kTypesMeaning);
  // In transformers 5, `rope_theta` and `rope_scaling` reach only the layers without a window.
  LlamaConfig config(settings, {.name = "Olmo3",
                                .vocabulary = 50304,
                                .positions = 2048,
                                .inner_width = 11008,
                                .norm_epsilon = 1e-5,
                                .rope = {.theta = 5e5, .layer_type = "full_attention"},
                                .window_rope = {{.theta = 5e5,
                                                 .layer_type = "sliding_attention",
                                                 .theta_key = nullptr,
                                                 .takes_rope_scaling = false}}});
  const int64_t layers = std::ssize(config.attention);
  for (int64_t i = 0; i < layers; ++i)
    config.set_window(i, types.window_of(i, layers, window, (i + 1) % 4 != 0));
  config.qkv_bias = config.output_bias = attention_bias;
  config.norms = Norms::after;
  config.normalise_queries_and_keys(/*spans_heads=*/true);
  config.folders.null_keys = {"pad_token_id"};
  return config;
}

LlamaConfig LlamaConfig::phi3(const Settings& settings) {
  const int window = read_window(settings, 0);
  const double dropout =
      settings.get<double>(about("resid_pdrop", "Dropout of each sublayer's output"), 0, kProbability);
  settings.find<double>("embd_pdrop",
                        at_least(0).at_most(0));  // transformers has the key, and no such dropout
  const auto original = settings.get<int64_t>(
      about("original_max_position_embeddings", "The longest sequence for LongRoPE's short factors"), 4096,
      at_least(2).at_most(kTableRows.high));
  // Keys of the published folders, which transformers does not read.
  settings.find<double>("interpolate_factor", at_least(1).at_most(1));
  settings.find<int64_t>("full_attn_mod", at_least(1).at_most(1));
  accept_copy_of_own_code(settings, "Phi3ForCausalLM");
  if (settings.find<bool>("lm_head_bias").value_or(false))
    settings.refuse("lm_head_bias", "the head has no bias");
  LlamaConfig config(settings, {.name = "Phi3",
                                .vocabulary = 32064,
                                .positions = 4096,
                                .inner_width = 8192,
                                .width = 3072,
                                .norm_epsilon = 1e-5,
                                .rope = {.original_positions = original, .rotated_share = 1}});
  for (SelfAttention::Options& layer : config.attention) layer.window = window;
  config.residual_dropout = dropout;
  config.has_fused_weights = true;
  config.folders.dropped_keys = {"auto_map"};  // an export lacks its Python files
  config.folders.null_keys = {"pad_token_id"};
  return config;
}

LlamaConfig LlamaConfig::gemma3_text(const Settings& settings) {
  const bool attention_bias = read_attention_bias(settings);
  const int window = read_needed_window(settings);
  const auto pattern = settings.get<int64_t>(
      about("sliding_window_pattern", "Every so many layers, one has no window"), 6, at_least(1));
  const LayerTypes types(settings,
                         "In place of that, `full_attention` or `sliding_attention` for each layer");
  const ActivationKind activation = read_activation(settings, "hidden_activation", ActivationKind::gelu_tanh);
  const auto query_scalar = settings.get<int64_t>(
      about("query_pre_attn_scalar", "Scores are divided by its square root"), 256, at_least(1));
  const std::optional<double> cap =
      settings.find<double>(about("final_logit_softcapping", "The soft cap of the logits"), above(0));
  if (settings.find<double>("attn_logit_softcapping"))
    settings.refuse("attn_logit_softcapping", "attention has no soft cap");
  if (settings.find<bool>("use_bidirectional_attention").value_or(false))
    settings.refuse("use_bidirectional_attention", "only the causal model is supported");
  settings.accept({"cache_implementation"});
  LlamaConfig config(settings, {.name = "Gemma3",
                                .vocabulary = 262208,
                                .positions = 131072,
                                .inner_width = 9216,
                                .kv_heads = 4,
                                .head_dim = 256,
                                .width = 2304,
                                .layers = 26,
                                .heads = 8,
                                .tied = true,
                                .reads_hidden_act = false,
                                .rope = {.theta = 1e6, .layer_type = "full_attention"},
                                .window_rope = {{.layer_type = "sliding_attention",
                                                 .theta_key = "rope_local_base_freq",
                                                 .takes_rope_scaling = false}}});
  // transformers refuses this even if head_dim is given, and so would not load the result.
  if (config.width % config.layout.heads != 0)
    settings.refuse("num_attention_heads", fmt::format("must divide hidden_size = {}", config.width));
  const int64_t layers = std::ssize(config.attention);
  for (int64_t i = 0; i < layers; ++i) {
    config.set_window(i, types.window_of(i, layers, window, (i + 1) % pattern != 0));
    config.attention[i].scale = 1 / std::sqrt(query_scalar);
  }
  config.qkv_bias = config.output_bias = attention_bias;
  config.activation = activation;
  config.norms = Norms::both;
  config.gain_offset = 1;
  config.soft_cap = cap.value_or(0);
  config.scales_embeddings = true;
  config.folders.classes.back() = "Gemma3TextModel";
  config.normalise_queries_and_keys();
  config.folders.null_keys = {"pad_token_id"};
  return config;
}

LlamaConfig LlamaConfig::gemma3(const Settings& settings) {
  LlamaConfig config = multimodal(settings, gemma3_text, /*is_tied_by_default=*/true);
  config.soft_cap = 0;  // transformers applies it only to the text-only model
  config.folders.renamed = {{"model.language_model.", "language_model.model."},
                            {"lm_head.", "language_model.lm_head."}};
  config.folders.carried = {"vision_tower.", "multi_modal_projector."};
  return config;
}

}  // namespace lockstep
