#include <cmath>

#include <fmt/format.h>

#include "common_keys.h"
#include "expert_config.h"
#include "families.h"
#include "llama.h"

namespace lockstep {
namespace {

MixtureOfExperts::Options read_deepseek_experts(const Settings& settings) {
  MixtureOfExperts::Options o = read_experts(settings, {"n_routed_experts", "num_local_experts"}, 256, 8);
  o.inner_width = read_expert_width(settings, 2048);
  o.scoring = MixtureOfExperts::Scoring::sigmoid;
  o.normalises = read_normalises(settings, true);
  o.scale = settings.get<double>(about("routed_scaling_factor", "Multiplies those weights"), 2.5, above(0));
  o.groups = static_cast<int>(settings.get<int64_t>(
      about("n_group", "The equal groups that the experts form"), 8, at_least(1).at_most(64)));
  o.kept_groups = static_cast<int>(settings.get<int64_t>(
      about("topk_group", "The groups that a token chooses from"), 4, at_least(1).at_most(64)));
  o.bias_rate = settings.get<double>(
      about("bias_update_rate", "How far a step moves the bias that balances the experts"), 0, at_least(0));
  o.balance_loss = settings.get<double>(
      about("aux_loss_alpha", "The weight of each layer's loss that balances them too"), 0, at_least(0));
  settings.accept({"output_router_logits"});
  if (o.experts % o.groups != 0 || o.experts < 2 * o.groups)
    settings.refuse("n_group",
                    fmt::format("the {} experts must form equal groups of at least two", o.experts));
  if (o.kept_groups > o.groups || o.kept_groups * (o.experts / o.groups) < o.chosen)
    settings.refuse("topk_group",
                    fmt::format("it must be at most n_group, and leave {} experts to choose", o.chosen));
  // The published folders have these for their own code, and transformers follows only these values.
  if (settings.has("scoring_func")) settings.choice<bool>("scoring_func", {{"sigmoid", true}});
  if (settings.has("topk_method")) settings.choice<bool>("topk_method", {{"noaux_tc", true}});
  settings.find<int64_t>("moe_layer_freq", at_least(1).at_most(1));
  settings.accept({"seq_aux", "ep_size"});
  return o;
}

LlamaConfig deepseek_v3(const Settings& settings) {
  const MixtureOfExperts::Options experts = read_deepseek_experts(settings);
  const auto shared =
      settings.get<int64_t>(about("n_shared_experts", "The experts that every token goes to"), 1, kHeadCount);
  const auto dense = settings.get<int64_t>(
      about("first_k_dense_replace", "The first layers, which have no experts"), 3, at_least(0));
  const auto size_of_head = [&](const char* key, const char* meaning, int64_t fallback) {
    return static_cast<int>(settings.get<int64_t>(about(key, meaning), fallback,
                                                  at_least(1).at_most(SelfAttention::kLargestHead)));
  };
  const int rotated =
      size_of_head("qk_rope_head_dim", "The elements of a query or a key that are rotated", 64);
  const int head_dim = rotated + size_of_head("qk_nope_head_dim", "The others", 128);
  LatentAttention::Options latent{
      .value_dim = size_of_head("v_head_dim", "The elements of a value", 128),
      .key_value_rank = settings.get<int64_t>(
          about("kv_lora_rank", "The width from which keys and values are made"), 512, kWidth),
      .rotates_neighbours =
          settings.get<bool>(about("rope_interleave", "Whether rope pairs neighbouring elements"), true),
      .bias = read_attention_bias(settings)};
  const Key query_rank =
      about("q_lora_rank", "The width from which queries are made; null for the residual stream", "1536");
  settings.accept(
      {query_rank, "qk_head_dim", "pretraining_tp", "num_nextn_predict_layers", "num_mtp_layers"});
  if (!settings.is_null("q_lora_rank")) latent.query_rank = settings.get<int64_t>(query_rank, 1536, kWidth);
  if (head_dim > SelfAttention::kLargestHead || latent.value_dim > head_dim || rotated % 2 != 0) {
    settings.refuse(
        "qk_rope_head_dim",
        fmt::format("it must be even, and its sum with qk_nope_head_dim must be from v_head_dim to {}",
                    SelfAttention::kLargestHead));
  }
  accept_copy_of_own_code(settings, "DeepseekV3ForCausalLM");

  LlamaConfig config(settings, {.name = "DeepseekV3",
                                .vocabulary = 129280,
                                .positions = 4096,
                                .inner_width = 18432,
                                .kv_heads = 128,
                                .width = 7168,
                                .layers = 61,
                                .heads = 128,
                                .rotated_alone = rotated});
  if (config.layout.kv_heads != config.layout.heads)
    settings.refuse("num_key_value_heads", "it must equal num_attention_heads");
  latent.attention = config.attention[0];
  latent.attention.layout.head_dim = head_dim;
  latent.attention.scale = config.whole_head_scale / std::sqrt(head_dim);
  latent.init = Init::normal(config.deviation);
  config.make_mixer = [latent](const Scope& block, const LlamaConfig& c, int64_t /*layer*/) {
    return LatentAttention(block / "self_attn", c.width, latent);
  };
  use_experts(
      config, experts, 0, [&](int64_t layer) { return layer >= dense; },
      [width = shared * experts.inner_width](const Scope& mlp, const LlamaConfig& c, int64_t /*layer*/) {
        return LlamaMlp(mlp / "shared_experts", c, width);
      });
  config.folders.exports_each_expert = true;
  config.folders.dropped_keys = {"auto_map"};
  if (settings.find<int64_t>({"num_nextn_predict_layers", "num_mtp_layers"}).value_or(0) > 0)
    config.folders.carried = {fmt::format("model.layers.{}.", config.attention.size())};
  return config;
}

}  // namespace

void register_deepseek() {
  register_llama_like("deepseek_v3", deepseek_v3);
}

}  // namespace lockstep
