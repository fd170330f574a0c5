#include "llama.h"

#include <cmath>

#include "families.h"

namespace lockstep {
namespace {

class LlamaAttention final : public Module {
 public:
  LlamaAttention(const Scope& scope, const LlamaConfig& c, int64_t layer)
      : Module(scope),
        attend_(scope, c.attention[layer]),
        qkv_(scope, c.width,
             {{c.has_fused_weights ? "qkv_proj" : "q_proj",
               c.query_width() * (c.attention[layer].is_gated ? 2 : 1)},
              {c.has_fused_weights ? "qkv_proj" : "k_proj", c.key_width()},
              {c.has_fused_weights ? "qkv_proj" : "v_proj", c.key_width()}},
             {Init::normal(c.deviation), c.qkv_bias}),
        output_(scope / "o_proj", c.query_width(), c.width, {Init::normal(c.deviation), c.output_bias}) {}

 private:
  Tensor forward(Tensor x) const override { return output_(attend_(qkv_(x))); }

  SelfAttention attend_;
  ColumnLinear qkv_;
  RowLinear output_;
};

class LlamaBlock final : public Module {
 public:
  LlamaBlock(const Scope& scope, const LlamaConfig& c, int64_t layer) : Module(scope) {
    const bool before = c.norms != LlamaConfig::Norms::after;
    const bool after = c.norms != LlamaConfig::Norms::before;
    const auto add_norm = [&](Sublayer& layers, const char* name) {
      layers.emplace_back(RmsNorm(scope / name, c.width, c.norm_epsilon, c.gain_offset));
    };
    if (before) add_norm(attention_, "input_layernorm");
    attention_.push_back(c.make_mixer ? c.make_mixer(scope, c, layer) : nullptr);
    if (!attention_.back()) attention_.back() = LlamaAttention(scope / "self_attn", c, layer);
    add_norm(after ? attention_ : mlp_, "post_attention_layernorm");
    if (before && after) add_norm(mlp_, "pre_feedforward_layernorm");
    mlp_.push_back(c.make_mlp ? c.make_mlp(scope, c, layer) : nullptr);
    if (!mlp_.back()) mlp_.back() = LlamaMlp(scope / "mlp", c, c.inner_width);
    if (after) add_norm(mlp_, "post_feedforward_layernorm");
    // A dropout takes a number that decides later ones' masks, so there is none at probability 0.
    if (c.residual_dropout == 0) return;
    attention_.emplace_back(DropoutLayer(scope / "resid_attn_dropout", c.residual_dropout));
    mlp_.emplace_back(DropoutLayer(scope / "resid_mlp_dropout", c.residual_dropout));
  }

 private:
  using Sublayer = std::vector<LlamaConfig::Layer>;

  Tensor forward(Tensor x) const override {
    for (const Sublayer* layers : {&attention_, &mlp_}) {
      Tensor change = x;
      for (const auto& layer : *layers) change = layer(change);
      x = x + change;
    }
    return x;
  }

  Sublayer attention_;
  Sublayer mlp_;
};

// transformers rounds the factor to the weights' type, and Gemma has learnt that.
Tensor times_root_of_width(Tensor x) {
  auto factor = static_cast<float>(std::sqrt(x.size(-1)));
  uint32_t rounded = 0;
  convert(&factor, DType::f32, &rounded, x.dtype(), 1);
  convert(&rounded, x.dtype(), &factor, DType::f32, 1);
  return x * factor;
}

class Llama final : public LanguageModel {
 public:
  Llama(const Scope& root, const LlamaConfig& c)
      : LanguageModel(c.traits()),
        scales_embeddings_(c.scales_embeddings),
        tokens_(root / c.base / "embed_tokens", c.vocabulary, c.width, c.deviation),
        blocks_(root / c.base / "layers", std::ssize(c.attention),
                [&](const Scope& scope, int64_t i) { return LlamaBlock(scope, c, i); }),
        norm_(root / c.base / "norm", c.width, c.norm_epsilon, c.gain_offset),
        head_(root / "lm_head", tokens_, c.tied, nullptr, c.soft_cap) {}

  Tensor hidden(const Batch& batch) const override {
    const Tensor x = tokens_(batch.inputs);
    return norm_(blocks_(scales_embeddings_ ? times_root_of_width(x) : x));
  }
  const LmHead& head() const override { return head_; }

 private:
  bool scales_embeddings_;
  TokenEmbedding tokens_;
  Stack blocks_;
  RmsNorm norm_;
  LmHead head_;
};

}  // namespace

Tensor LlamaMlp::forward(Tensor x) const {
  return down_(glu(gate_and_up_(x), activation_));
}

LlamaMlp::LlamaMlp(const Scope& scope, const LlamaConfig& c, int64_t inner_width)
    : Module(scope),
      activation_(c.activation),
      gate_and_up_(scope, c.width,
                   {{c.has_fused_weights ? "gate_up_proj" : "gate_proj", inner_width},
                    {c.has_fused_weights ? "gate_up_proj" : "up_proj", inner_width}},
                   {Init::normal(c.deviation), c.mlp_bias}),
      down_(scope / "down_proj", inner_width, c.width, {Init::normal(c.deviation), c.mlp_bias}) {}

void register_llama_like(const char* name, LlamaConfig (*read)(const Settings&)) {
  register_model(name, [read](const Settings& settings, const Scope& root) {
    return std::make_unique<Llama>(root, read(settings));
  });
}

// The others are a Llama but for a few options.
void register_llamas() {
  register_llama_like("llama", LlamaConfig::llama);
  register_llama_like("mistral", LlamaConfig::mistral);
  register_llama_like("qwen2", LlamaConfig::qwen2);
  register_llama_like("qwen3", LlamaConfig::qwen3);
  register_llama_like("smollm3", LlamaConfig::smollm3);
  register_llama_like("olmo2", LlamaConfig::olmo2);
  register_llama_like("olmo3", LlamaConfig::olmo3);
  register_llama_like("phi3", LlamaConfig::phi3);
  register_llama_like("gemma3_text", LlamaConfig::gemma3_text);
  register_llama_like("gemma3", LlamaConfig::gemma3);
}

}  // namespace lockstep
