#include <fmt/format.h>

#include "common_keys.h"
#include "expert_config.h"
#include "families.h"
#include "llama.h"

namespace lockstep {
namespace {

RecurrentOptions read_delta_net(const Settings& settings) {
  const auto read = [&](const char* key, const char* meaning, int64_t fallback, int most) {
    return static_cast<int>(settings.get<int64_t>(about(key, meaning), fallback, at_least(1).at_most(most)));
  };
  const RecurrentOptions options{
      .heads = read("linear_num_value_heads", "The heads of a Gated DeltaNet", 32, 4096),
      .key_heads = read("linear_num_key_heads", "Its queries and keys, which those share", 16, 4096),
      .key_dim = read("linear_key_head_dim", "The elements of its queries and keys", 128,
                      RecurrentOptions::kLargestHead),
      .value_dim =
          read("linear_value_head_dim", "The elements of its values", 128, RecurrentOptions::kLargestHead),
      .convolution = read("linear_conv_kernel_dim", "The tokens that its convolution sees", 4,
                          RecurrentOptions::kLongestConvolution)};
  if (options.heads % options.key_heads != 0)
    settings.refuse("linear_num_key_heads",
                    fmt::format("must divide linear_num_value_heads = {}", options.heads));
  return options;
}

LlamaConfig hybrid(const Settings& settings, LlamaConfig::Defaults defaults) {
  RecurrentOptions delta_net = read_delta_net(settings);
  const auto interval = settings.get<int64_t>(
      about("full_attention_interval", "Every so many layers, one has attention"), 4, at_least(1));
  const auto types = settings.find<std::vector<std::string>>(
      about("layer_types", "In place of that, `full_attention` or `linear_attention` for each layer"));
  const bool attention_bias = read_attention_bias(settings);
  // Keys of the published folders, which transformers does not read.
  if (!settings.find<bool>("attn_output_gate").value_or(true))
    settings.refuse("attn_output_gate", "attention always has its gate");
  if (!settings.find<std::vector<int64_t>>("mlp_only_layers").value_or(std::vector<int64_t>()).empty())
    settings.refuse("mlp_only_layers", "all layers have the same MLP");
  settings.accept({"mamba_ssm_dtype", "mtp_num_hidden_layers", "mtp_use_dedicated_embeddings"});
  defaults.vocabulary = 248320;
  defaults.positions = 32768;
  defaults.head_dim = 256;
  defaults.heads = 16;
  defaults.rope.rotated_share = 0.25;
  LlamaConfig config(settings, defaults);

  const int64_t layers = std::ssize(config.attention);
  if (types && std::ssize(*types) != layers)
    settings.refuse("layer_types", fmt::format("the model has {} layers", layers));
  std::vector<bool> is_recurrent(layers);
  for (int64_t i = 0; i < layers; ++i) {
    is_recurrent[i] = types ? (*types)[i] == "linear_attention" : (i + 1) % interval != 0;
    if (types && !is_recurrent[i] && (*types)[i] != "full_attention")
      settings.refuse("layer_types", "each must be full_attention or linear_attention");
    config.attention[i].is_gated = true;
  }
  config.qkv_bias = config.output_bias = attention_bias;
  config.gain_offset = 1;
  config.normalise_queries_and_keys();
  delta_net.norm_epsilon = config.norm_epsilon;
  delta_net.init = Init::normal(config.deviation);
  config.make_mixer = [=](const Scope& block, const LlamaConfig& c, int64_t layer) -> LlamaConfig::Layer {
    if (!is_recurrent[layer]) return {};
    return GatedDeltaNet(block / "linear_attn", c.width, delta_net);
  };
  config.folders.classes = {defaults.name + "ForCausalLM", defaults.name + "TextModel"};
  config.folders.carried = {"mtp."};
  return config;
}

LlamaConfig qwen3_5_text(const Settings& settings) {
  return hybrid(settings, {.name = "Qwen3_5", .inner_width = 12288, .kv_heads = 4});
}

LlamaConfig qwen3_5_moe_text(const Settings& settings) {
  MixtureOfExperts::Options experts = read_experts(settings, "num_experts", 256, 8);
  experts.inner_width = read_expert_width(settings, 512);
  const double balance = read_balance_coefficient(settings);
  const auto shared_width = settings.get<int64_t>(
      about("shared_expert_intermediate_size", "The width inside the expert that every token goes to"), 512,
      kWidth);
  LlamaConfig config = hybrid(settings, {.name = "Qwen3_5Moe", .kv_heads = 2, .width = 2048, .layers = 40});
  use_experts(config, experts, balance, {},
              [shared_width](const Scope& mlp, const LlamaConfig& c, int64_t /*layer*/) {
                return [expert = LlamaMlp(mlp / "shared_expert", c, shared_width),
                        gate = Linear(mlp / "shared_expert_gate", c.width, 1,
                                      {Init::normal(c.deviation), false})](Tensor x) {
                  const Tensor weight = sigmoid(gate(x));
                  return expert(x) * weight;
                };
              });
  return config;
}

template <LlamaConfig (*ReadText)(const Settings&)>
LlamaConfig with_vision(const Settings& settings) {
  LlamaConfig config = LlamaConfig::multimodal(settings, ReadText, /*is_tied_by_default=*/false);
  config.folders.carried.emplace_back("model.visual.");
  return config;
}

}  // namespace

void register_qwen3_5() {
  register_llama_like("qwen3_5_text", qwen3_5_text);
  register_llama_like("qwen3_5", with_vision<qwen3_5_text>);
  register_llama_like("qwen3_5_moe_text", qwen3_5_moe_text);
  register_llama_like("qwen3_5_moe", with_vision<qwen3_5_moe_text>);
}

}  // namespace lockstep
