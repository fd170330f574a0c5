#include <lockstep/nn/models/limits.h>
#include <lockstep/nn/models/llama_config.h>
#include <lockstep/nn/models/rope_config.h>

namespace lockstep {

LlamaConfig::LlamaConfig(const Settings& settings) {
  vocabulary = settings.get<int64_t>("vocab_size", 32000, kTableRows);
  positions = settings.get<int64_t>("max_position_embeddings", 2048, kTableRows);
  width = settings.get<int64_t>("hidden_size", 4096, kWidth);
  inner_width = settings.get<int64_t>("intermediate_size", 11008, kWidth);
  layers = settings.get<int64_t>("num_hidden_layers", 32, kLayerCount);
  const auto heads = settings.get<int64_t>("num_attention_heads", 32, kHeadCount);
  const auto kv_heads = settings.get<int64_t>("num_key_value_heads", heads, kHeadCount);
  const auto head_dim = settings.get<int64_t>("head_dim", width / heads, kWidth);
  settings.choice<bool>("hidden_act", {{"silu", true}, {"swish", true}}, true);
  attention_dropout = settings.get<double>("attention_dropout", 0, kProbability);
  norm_epsilon = settings.get<double>("rms_norm_eps", 1e-6, above(0));
  deviation = static_cast<float>(settings.get<double>("initializer_range", 0.02, at_least(0)));
  attention_bias = settings.get<bool>("attention_bias", false);
  mlp_bias = settings.get<bool>("mlp_bias", false);
  tied = settings.get<bool>("tie_word_embeddings", false);
  const RopeConfig rope(settings);

  settings.accept({"pretraining_tp"});
  settings.check_unknown_outside_json();  // before a misspelt key's default is blamed for what follows
  // transformers refuses this even if head_dim is given, and so would not load the result.
  if (width % heads != 0)
    settings.refuse("num_attention_heads", fmt::format("must divide hidden_size = {}", width));
  if (heads % kv_heads != 0) {
    settings.refuse("num_key_value_heads", fmt::format("must divide num_attention_heads = {}", heads));
  }
  if (head_dim % 2 != 0 || head_dim > kMaxHeadDim) {
    settings.refuse(
        "head_dim",
        fmt::format("must be even and at most {}; by default it is hidden_size / num_attention_heads",
                    kMaxHeadDim));
  }
  layout = {static_cast<int>(heads), static_cast<int>(kv_heads), static_cast<int>(head_dim)};
  rope_frequencies = rope.frequencies(layout.head_dim);
}

ModelTraits LlamaConfig::traits() const {
  return {.vocabulary = vocabulary,
          .positions = positions,
          .positions_key = "max_position_embeddings",
          .tied = tied,
          .folders = {"LlamaForCausalLM", "model.", "model.embed_tokens.weight", {"rotary_emb.inv_freq"}}};
}

}  // namespace lockstep
