// Decoders that differ from a Llama in little but their experts.

#include <algorithm>

#include "common_keys.h"
#include "expert_config.h"
#include "families.h"
#include "llama.h"

namespace lockstep {
namespace {

LlamaConfig qwen3_moe(const Settings& settings) {
  MixtureOfExperts::Options experts = read_experts(settings, {"num_experts", "num_local_experts"}, 128, 8);
  experts.inner_width = read_expert_width(settings, 768);
  experts.normalises = read_normalises(settings, false);
  const double balance = read_balance_coefficient(settings);
  const auto step = settings.get<int64_t>(
      about("decoder_sparse_step", "Every so many layers, one has experts"), 1, at_least(1));
  const auto dense = settings.get<std::vector<int64_t>>(
      about("mlp_only_layers", "Layers that have none all the same"), {}, at_least(0));
  const bool slides =
      settings.get<bool>(about("use_sliding_window", "Whether the layers have a window"), false);
  const int window = read_window(settings);
  const bool attention_bias = read_attention_bias(settings);
  settings.accept({"max_window_layers"});
  LlamaConfig config(settings, {.name = "Qwen3Moe",
                                .vocabulary = 151936,
                                .positions = 32768,
                                .inner_width = 6144,
                                .kv_heads = 4,
                                .width = 2048,
                                .layers = 24});
  for (SelfAttention::Options& layer : config.attention) layer.window = slides ? window : 0;
  config.qkv_bias = config.output_bias = attention_bias;
  config.normalise_queries_and_keys();
  use_experts(config, experts, balance, [&](int64_t layer) {
    return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  });
  config.folders.exports_each_expert = true;
  return config;
}

LlamaConfig mixtral(const Settings& settings) {
  const MixtureOfExperts::Options experts =
      read_experts(settings, {"num_local_experts", "num_experts"}, 8, 2);
  const double balance = read_balance_coefficient(settings);
  if (settings.find<double>("router_jitter_noise").value_or(0) != 0)
    settings.refuse("router_jitter_noise", "the router has no noise. Set it to 0");
  const int window = read_window(settings, 0);
  LlamaConfig config(settings, {.name = "Mixtral",
                                .vocabulary = 32000,
                                .positions = 131072,
                                .inner_width = 14336,
                                .kv_heads = 8,
                                .norm_epsilon = 1e-5,
                                .rope = {.theta = 1e6}});
  for (SelfAttention::Options& layer : config.attention) layer.window = window;
  use_experts(config, experts, balance);
  config.folders.renamed = {{".mlp.", ".block_sparse_moe."},
                            {".gate_proj.", ".w1."},
                            {".up_proj.", ".w3."},
                            {".down_proj.weight", ".w2.weight"}};
  config.folders.exports_each_expert = true;
  return config;
}

LlamaConfig gpt_oss(const Settings& settings) {
  MixtureOfExperts::Options experts = read_experts(settings, {"num_local_experts", "num_experts"}, 128, 4);
  experts.router = "router";
  experts.bias = true;
  experts.clamped_gate = {
      settings.get<double>(about("swiglu_alpha", "Multiplies a gate inside its sigmoid"), 1.702, above(0)),
      settings.get<double>(about("swiglu_limit", "Where gates and ups are cut off"), 7, above(0))};
  const double balance = read_balance_coefficient(settings);
  const int window = read_window(settings, 128);
  const LayerTypes types(settings,
                         "`full_attention` or `sliding_attention` for each layer. By default they alternate");
  const bool attention_bias = read_attention_bias(settings, true);
  settings.accept({"experts_per_token", "initial_context_length"});  // which only OpenAI's own code reads
  LlamaConfig config(settings, {.name = "GptOss",
                                .vocabulary = 201088,
                                .positions = 131072,
                                .inner_width = 2880,
                                .kv_heads = 8,
                                .head_dim = 64,
                                .width = 2880,
                                .layers = 36,
                                .heads = 64,
                                .norm_epsilon = 1e-5,
                                .rope = {.theta = 150000, .has_yarn_by_default = true}});
  const int64_t layers = std::ssize(config.attention);
  for (int64_t i = 0; i < layers; ++i) {
    config.set_window(i, types.window_of(i, layers, window, i % 2 == 0));
    config.attention[i].sinks = Init::normal(config.deviation);
  }
  config.qkv_bias = config.output_bias = attention_bias;
  use_experts(config, experts, balance);
  return config;
}

}  // namespace

void register_mixtures() {
  register_llama_like("qwen3_moe", qwen3_moe);
  register_llama_like("mixtral", mixtral);
  register_llama_like("gpt_oss", gpt_oss);
}

}  // namespace lockstep
