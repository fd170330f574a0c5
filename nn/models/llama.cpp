#include <cmath>

#include <lockstep/core/basic_ops.h>
#include <lockstep/kernels/activation.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/nn/attention.h>
#include <lockstep/nn/layers.h>
#include <lockstep/nn/linear.h>
#include <lockstep/nn/models/llama.h>
#include <lockstep/nn/models/llama_config.h>
#include <lockstep/nn/vocabulary.h>

namespace lockstep {
namespace {

class LlamaAttention final : public Module {
 public:
  LlamaAttention(const Scope& scope, const LlamaConfig& c, int64_t layer)
      : Module(scope),
        attend_(scope, {c.layout, 1 / std::sqrt(c.layout.head_dim), c.attention_dropout, c.rope_frequencies,
                        c.windows[layer], c.head_norm_epsilon}),
        qkv_(scope, c.width,
             {{"q_proj", c.query_width()}, {"k_proj", c.key_width()}, {"v_proj", c.key_width()}},
             {c.deviation, c.qkv_bias}),
        output_(scope / "o_proj", c.query_width(), c.width, {c.deviation, c.output_bias}) {}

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
                     {c.deviation, c.mlp_bias}),
        down_(scope / "down_proj", c.inner_width, c.width, {c.deviation, c.mlp_bias}) {}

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

  Tensor hidden(Tensor tokens) const override { return norm_(blocks_(tokens_(tokens))); }
  const LmHead& head() const override { return head_; }

 private:
  TokenEmbedding tokens_;
  Stack<LlamaBlock> blocks_;
  RmsNorm norm_;
  LmHead head_;
};

}  // namespace

std::unique_ptr<LanguageModel> build_llama(const Settings& settings, const Scope& root) {
  return std::make_unique<Llama>(root, LlamaConfig::llama(settings));
}

std::unique_ptr<LanguageModel> build_mistral(const Settings& settings, const Scope& root) {
  return std::make_unique<Llama>(root, LlamaConfig::mistral(settings));
}

std::unique_ptr<LanguageModel> build_qwen2(const Settings& settings, const Scope& root) {
  return std::make_unique<Llama>(root, LlamaConfig::qwen2(settings));
}

std::unique_ptr<LanguageModel> build_qwen3(const Settings& settings, const Scope& root) {
  return std::make_unique<Llama>(root, LlamaConfig::qwen3(settings));
}

}  // namespace lockstep
