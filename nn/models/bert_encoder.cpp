#include "bert_encoder.h"

namespace lockstep {
namespace {

/// What ends each half of a block: a projection, and the norm of its sum with the half's input.
class BertOutput {
 public:
  BertOutput(const Scope& scope, const BertConfig& c, int64_t inputs)
      : dense_(scope / "dense", inputs, c.width, c.linear()),
        dropout_(scope / "dropout", c.hidden_dropout),
        norm_(scope / "LayerNorm", c.width, c.norm_epsilon) {}

  Tensor operator()(Tensor x, Tensor residual) const { return norm_(residual + dropout_(dense_(x))); }

 private:
  RowLinear dense_;
  DropoutLayer dropout_;
  LayerNorm norm_;
};

class BertBlock final : public Module {
 public:
  BertBlock(const Scope& scope, const BertConfig& c)
      : Module(scope),
        activation_(c.activation),
        attend_(scope / "attention.self", {.layout = {c.heads, c.heads, static_cast<int>(c.width / c.heads)},
                                           .is_causal = false,
                                           .dropout = c.attention_dropout}),
        qkv_(scope / "attention.self", c.width, {{"query", c.width}, {"key", c.width}, {"value", c.width}},
             c.linear()),
        attention_output_(scope / "attention.output", c, c.width),
        up_(scope / "intermediate.dense", c.width, c.inner_width, c.linear()),
        output_(scope / "output", c, c.inner_width) {}

 private:
  Tensor forward(Tensor x) const override {
    x = attention_output_(attend_(qkv_(x)), x);
    return output_(activate(up_(x), activation_), x);
  }

  ActivationKind activation_;
  SelfAttention attend_;
  ColumnLinear qkv_;
  BertOutput attention_output_;
  ColumnLinear up_;
  BertOutput output_;
};

}  // namespace

BertEncoder::BertEncoder(const Scope& scope, const BertConfig& c)
    : tokens_(scope / "embeddings.word_embeddings", c.vocabulary, c.width, c.deviation),
      positions_(scope / "embeddings.position_embeddings", c.positions, c.width, c.deviation,
                 c.first_position),
      token_types_(scope / "embeddings.token_type_embeddings", c.token_types, c.width, c.deviation),
      norm_(scope / "embeddings.LayerNorm", c.width, c.norm_epsilon),
      dropout_(scope / "embeddings.dropout", c.hidden_dropout),
      blocks_(scope / "encoder.layer", c.layers,
              [&](const Scope& layer, int64_t) { return BertBlock(layer, c); }) {}

Tensor BertEncoder::operator()(const Batch& batch) const {
  Tensor x = tokens_(batch.inputs);
  x = x + token_types_(batch.token_types);
  return blocks_(dropout_(norm_(x + positions_(batch.inputs))));
}

}  // namespace lockstep
