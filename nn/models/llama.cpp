#include "families.h"
#include "llama_config.h"

namespace lockstep {
namespace {

class LlamaAttention final : public Module {
 public:
  LlamaAttention(const Scope& scope, const LlamaConfig& c, int64_t layer)
      : Module(scope),
        attend_(scope, {.layout = c.layout,
                        .dropout = c.attention_dropout,
                        .rope_frequencies = c.rope_frequencies,
                        .window = c.windows[layer],
                        .head_norm_epsilon = c.head_norm_epsilon}),
        qkv_(scope, c.width,
             {{"q_proj", c.query_width()}, {"k_proj", c.key_width()}, {"v_proj", c.key_width()}},
             {Init::normal(c.deviation), c.qkv_bias}),
        output_(scope / "o_proj", c.query_width(), c.width, {Init::normal(c.deviation), c.output_bias}) {}

 private:
  Tensor forward(Tensor x) const override { return output_(attend_(qkv_(x))); }

  SelfAttention attend_;
  ColumnLinear qkv_;
  RowLinear output_;
};

class LlamaMlp final : public Module {
 public:
  LlamaMlp(const Scope& scope, const LlamaConfig& c)
      : Module(scope),
        gate_and_up_(scope, c.width, {{"gate_proj", c.inner_width}, {"up_proj", c.inner_width}},
                     {Init::normal(c.deviation), c.mlp_bias}),
        down_(scope / "down_proj", c.inner_width, c.width, {Init::normal(c.deviation), c.mlp_bias}) {}

 private:
  Tensor forward(Tensor x) const override { return down_(swiglu(gate_and_up_(x))); }

  ColumnLinear gate_and_up_;
  RowLinear down_;
};

class LlamaBlock final : public Module {
 public:
  LlamaBlock(const Scope& scope, const LlamaConfig& c, int64_t layer)
      : Module(scope),
        attention_norm_(scope / "input_layernorm", c.width, c.norm_epsilon),
        attention_(scope / "self_attn", c, layer),
        mlp_norm_(scope / "post_attention_layernorm", c.width, c.norm_epsilon),
        mlp_(scope / "mlp", c) {}

 private:
  Tensor forward(Tensor x) const override {
    x = x + attention_(attention_norm_(x));
    return x + mlp_(mlp_norm_(x));
  }

  RmsNorm attention_norm_;
  LlamaAttention attention_;
  RmsNorm mlp_norm_;
  LlamaMlp mlp_;
};

class Llama final : public LanguageModel {
 public:
  Llama(const Scope& root, const LlamaConfig& c)
      : LanguageModel(c.traits()),
        tokens_(root / "model.embed_tokens", c.vocabulary, c.width, c.deviation),
        blocks_(root / "model.layers", c.layers,
                [&](const Scope& scope, int64_t i) { return LlamaBlock(scope, c, i); }),
        norm_(root / "model.norm", c.width, c.norm_epsilon),
        head_(root / "lm_head", tokens_, c.tied) {}

  Tensor hidden(const Batch& batch) const override { return norm_(blocks_(tokens_(batch.inputs))); }
  const LmHead& head() const override { return head_; }

 private:
  TokenEmbedding tokens_;
  Stack blocks_;
  RmsNorm norm_;
  LmHead head_;
};

}  // namespace

// The others are a Llama but for a few options.
void register_llamas() {
  const auto add = [](const char* name, LlamaConfig (*read)(const Settings&)) {
    register_model(name, [read](const Settings& settings, const Scope& root) {
      return std::make_unique<Llama>(root, read(settings));
    });
  };
  add("llama", LlamaConfig::llama);
  add("mistral", LlamaConfig::mistral);
  add("qwen2", LlamaConfig::qwen2);
  add("qwen3", LlamaConfig::qwen3);
}

}  // namespace lockstep
