#include <cmath>

#include "families.h"
#include "gpt2_config.h"

namespace lockstep {
namespace {

LinearOptions conv1d(const Gpt2Config& c) {
  return {.init = Init::normal(c.deviation), .bias = true, .stored_transposed = true};
}

// Layers that write to the residual stream start smaller, so that its variance does not grow with depth.
LinearOptions residual_conv1d(const Gpt2Config& c) {
  LinearOptions options = conv1d(c);
  options.init = Init::normal(c.deviation / std::sqrt(2 * static_cast<float>(c.layers)));
  return options;
}

SelfAttention::Options attention_options(const Gpt2Config& c, int64_t layer) {
  const auto head_dim = static_cast<int>(c.width / c.heads);
  const double scale = c.scales_by_head_dim ? 1 / std::sqrt(head_dim) : 1;
  return {.layout = {c.heads, c.heads, head_dim},
          .scale = c.scales_by_layer ? scale / static_cast<double>(layer + 1) : scale,
          .dropout = c.attention_dropout};
}

class Gpt2Attention final : public Module {
 public:
  Gpt2Attention(const Scope& scope, const Gpt2Config& c, int64_t layer)
      : Module(scope),
        attend_(scope, attention_options(c, layer)),
        qkv_(scope, c.width, {{"c_attn", c.width}, {"c_attn", c.width}, {"c_attn", c.width}}, conv1d(c)),
        output_(scope / "c_proj", c.width, c.width, residual_conv1d(c)),
        dropout_(scope / "resid_dropout", c.residual_dropout) {}

 private:
  Tensor forward(Tensor x) const override { return dropout_(output_(attend_(qkv_(x)))); }

  SelfAttention attend_;
  ColumnLinear qkv_;
  RowLinear output_;
  DropoutLayer dropout_;
};

class Gpt2Mlp final : public Module {
 public:
  Gpt2Mlp(const Scope& scope, const Gpt2Config& c)
      : Module(scope),
        activation_(c.activation),
        up_(scope / "c_fc", c.width, c.inner_width, conv1d(c)),
        down_(scope / "c_proj", c.inner_width, c.width, residual_conv1d(c)),
        dropout_(scope / "dropout", c.residual_dropout) {}

 private:
  Tensor forward(Tensor x) const override { return dropout_(down_(activate(up_(x), activation_))); }

  ActivationKind activation_;
  ColumnLinear up_;
  RowLinear down_;
  DropoutLayer dropout_;
};

class Gpt2Block final : public Module {
 public:
  Gpt2Block(const Scope& scope, const Gpt2Config& c, int64_t layer)
      : Module(scope),
        attention_norm_(scope / "ln_1", c.width, c.norm_epsilon),
        attention_(scope / "attn", c, layer),
        mlp_norm_(scope / "ln_2", c.width, c.norm_epsilon),
        mlp_(scope / "mlp", c) {}

 private:
  Tensor forward(Tensor x) const override {
    x = x + attention_(attention_norm_(x));
    return x + mlp_(mlp_norm_(x));
  }

  LayerNorm attention_norm_;
  Gpt2Attention attention_;
  LayerNorm mlp_norm_;
  Gpt2Mlp mlp_;
};

class Gpt2 final : public LanguageModel {
 public:
  Gpt2(const Settings& settings, const Scope& root) : Gpt2(root, Gpt2Config(settings)) {}

  Gpt2(const Scope& root, const Gpt2Config& c)
      : LanguageModel(c.traits()),
        tokens_(root / "transformer.wte", c.vocabulary, c.width, c.deviation),
        positions_(root / "transformer.wpe", c.positions, c.width, c.deviation),
        dropout_(root / "transformer.drop", c.embedding_dropout),
        blocks_(root / "transformer.h", c.layers,
                [&](const Scope& scope, int64_t i) { return Gpt2Block(scope, c, i); }),
        norm_(root / "transformer.ln_f", c.width, c.norm_epsilon),
        head_(root / "lm_head", tokens_, c.tied) {}

  Tensor hidden(const Batch& batch) const override {
    const Tensor x = tokens_(batch.inputs);
    return norm_(blocks_(dropout_(x + positions_(batch.inputs))));
  }

  const LmHead& head() const override { return head_; }

 private:
  TokenEmbedding tokens_;
  PositionEmbedding positions_;
  DropoutLayer dropout_;
  Stack blocks_;
  LayerNorm norm_;
  LmHead head_;
};

}  // namespace

void register_gpt2() {
  register_model<Gpt2>("gpt2");
}

}  // namespace lockstep
