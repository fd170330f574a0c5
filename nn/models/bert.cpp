// BERT and its relatives, with each of their heads.

#include "bert_encoder.h"
#include "families.h"

namespace lockstep {
namespace {

class BertForMaskedLm final : public LanguageModel {
 public:
  BertForMaskedLm(const Scope& root, const Scope& head, const BertConfig& c)
      : LanguageModel(c.traits()),
        activation_(c.family.is_roberta ? ActivationKind::gelu_erf : c.activation),
        encoder_(c.base(root), c),
        dense_(head / c.family.lm_dense, c.width, c.width, c.linear()),
        norm_(head / c.family.lm_norm, c.width, c.norm_epsilon),
        head_(head / "decoder", encoder_.tokens(), c.tied, &head) {}

  Tensor hidden(const Batch& batch) const override {
    return norm_(activate(dense_(encoder_(batch)), activation_));
  }
  const LmHead& head() const override { return head_; }

 private:
  ActivationKind activation_;
  BertEncoder encoder_;
  Linear dense_;
  LayerNorm norm_;
  LmHead head_;
};

class BertClassifier final : public Model {
 public:
  BertClassifier(const Scope& root, const BertConfig& c)
      : Model(c.traits()),
        encoder_(c.base(root), c),
        first_token_(c.base(root) / "pooler", TextPoolingKind::first),
        pooler_(c.base(root) / "pooler.dense", c.width, c.width, c.linear()),
        dropout_(root / "dropout", c.classifier_dropout),
        classifier_(root / "classifier", c.width, c.labels, c.linear()) {}

  Tensor predict(const Batch& batch) const override {
    return classifier_(dropout_(tanh(pooler_(first_token_(encoder_(batch))))));
  }

 private:
  BertEncoder encoder_;
  TextPooling first_token_;
  Linear pooler_;
  DropoutLayer dropout_;
  Linear classifier_;
};

class RobertaClassifier final : public Model {
 public:
  RobertaClassifier(const Scope& root, const Scope& head, const BertConfig& c)
      : Model(c.traits()),
        encoder_(c.base(root), c),
        first_token_(head, TextPoolingKind::first),
        input_dropout_(head / "input_dropout", c.classifier_dropout),
        dense_(head / "dense", c.width, c.width, c.linear()),
        dropout_(head / "dropout", c.classifier_dropout),
        output_(head / "out_proj", c.width, c.labels, c.linear()) {}

  Tensor predict(const Batch& batch) const override {
    return output_(dropout_(tanh(dense_(input_dropout_(first_token_(encoder_(batch)))))));
  }

 private:
  BertEncoder encoder_;
  TextPooling first_token_;
  DropoutLayer input_dropout_;
  Linear dense_;
  DropoutLayer dropout_;
  Linear output_;
};

class BertEmbedder final : public Model {
 public:
  BertEmbedder(const Scope& root, const BertConfig& c)
      : Model(c.traits()),
        normalises_(c.normalises),
        dropped_(c.width - std::min(c.kept_width.value_or(c.width), c.width)),
        pool_(root / "pooling", c.pooling),
        encoder_(c.base(root), c),
        unused_pooler_(c.base(root) / "pooler.dense", c.width, c.width, c.linear()) {}

  Tensor predict(const Batch& batch) const override {
    Tensor pooled = pool_(cast(encoder_(batch), DType::f32));
    if (normalises_) pooled = pooled / sqrt(maximum(sum(pooled * pooled, {-1}), 1e-24));
    return dropped_ > 0 ? slice(pooled, 1, 0, pooled.size(1) - dropped_) : pooled;
  }

 private:
  bool normalises_;
  int64_t dropped_;
  TextPooling pool_;
  BertEncoder encoder_;
  Linear unused_pooler_;  // transformers' BertModel expects it in a folder
};

ModelBuilder bert_builder(const BertFamily& family) {
  return [family](const Settings& settings, const Scope& root) -> std::unique_ptr<Model> {
    const BertConfig config(settings, family);
    if (config.task == Task::masked_lm)
      return std::make_unique<BertForMaskedLm>(root, root / family.lm_head, config);
    if (config.task == Task::embedding) return std::make_unique<BertEmbedder>(root, config);
    if (family.is_roberta) return std::make_unique<RobertaClassifier>(root, root / "classifier", config);
    return std::make_unique<BertClassifier>(root, config);
  };
}

}  // namespace

void register_bert() {
  register_model("bert",
                 bert_builder({"Bert", "bert", "cls.predictions", "transform.dense", "transform.LayerNorm"}));
  register_model("roberta",
                 bert_builder({"Roberta", "roberta", "lm_head", "dense", "layer_norm", true, 50265}));
  register_model("xlm-roberta",
                 bert_builder({"XLMRoberta", "roberta", "lm_head", "dense", "layer_norm", true}));
}

}  // namespace lockstep
