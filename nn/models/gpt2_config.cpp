#include "gpt2_config.h"

#include "common_keys.h"

namespace lockstep {

Gpt2Config::Gpt2Config(const Settings& settings) {
  read_task(settings, {Task::causal_lm});
  const Key heads_key = also_named("n_head", kHeadsKey);
  vocabulary = settings.get<int64_t>(kVocabularyKey, 50257, kTableRows);
  positions = settings.get<int64_t>(also_named("n_positions", kPositionsKey), 1024, kTableRows);
  width = settings.get<int64_t>(also_named("n_embd", kWidthKey), 768, kWidth);
  layers = settings.get<int64_t>(also_named("n_layer", kLayersKey), 12, kLayerCount);
  heads = static_cast<int>(settings.get<int64_t>(heads_key, 12, kHeadCount));
  inner_width =
      settings.find<int64_t>(about("n_inner", "The width inside each MLP", "4 times `n_embd`"), kWidth)
          .value_or(4 * width);
  activation = read_activation(settings, "activation_function", ActivationKind::gelu_tanh);
  embedding_dropout =
      settings.get<double>(about("embd_pdrop", "Dropout after the embeddings"), 0.1, kProbability);
  attention_dropout =
      settings.get<double>(about("attn_pdrop", "Dropout of the attention weights"), 0.1, kProbability);
  residual_dropout =
      settings.get<double>(about("resid_pdrop", "Dropout after each sublayer"), 0.1, kProbability);
  norm_epsilon = settings.get<double>(about("layer_norm_epsilon", "Is added to the variance in each norm"),
                                      1e-5, above(0));
  deviation = static_cast<float>(settings.get<double>(kDeviationKey, 0.02, at_least(0)));
  scales_by_head_dim = settings.get<bool>(
      about("scale_attn_weights", "Whether scores are divided by the root of a head's size"), true);
  scales_by_layer = settings.get<bool>(
      about("scale_attn_by_inverse_layer_idx", "Whether they are also divided by the block's number"), false);
  tied = settings.get<bool>(kTiedKey, true);

  if (settings.find<bool>("add_cross_attention").value_or(false)) {
    settings.refuse("add_cross_attention", "cross-attention is not supported");
  }
  settings.accept({"n_ctx", "reorder_and_upcast_attn", "summary_type", "summary_use_proj",
                   "summary_activation", "summary_proj_to_labels", "summary_first_dropout"});
  settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
  check_heads(settings, heads_key, heads, "n_embd", width);
}

ModelTraits Gpt2Config::traits() const {
  ModelTraits traits{.task = Task::causal_lm,
                     .inputs = Inputs::tokens,
                     .vocabulary = vocabulary,
                     .positions = positions,
                     .positions_key = "n_positions",
                     .learned_positions = true,
                     .folders = {.architecture = "GPT2LMHeadModel",
                                 .base_prefix = "transformer.",
                                 .ignorable = {".attn.bias", ".attn.masked_bias"},
                                 .classes = {"GPT2LMHeadModel", "GPT2Model"}}};
  if (tied) traits.folders.copies["lm_head.weight"] = "transformer.wte.weight";
  return traits;
}

}  // namespace lockstep
