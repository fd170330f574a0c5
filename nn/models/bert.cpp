// BERT with each of its heads.

#include "bert_encoder.h"
#include "families.h"

namespace lockstep {
namespace {

class BertForMaskedLm final : public LanguageModel {
 public:
  BertForMaskedLm(const Scope& root, const Scope& head, const BertConfig& c)
      : LanguageModel(c.traits()),
        activation_(c.activation),
        encoder_(c.base(root), c),
        dense_(head / "transform.dense", c.width, c.width, c.linear()),
        norm_(head / "transform.LayerNorm", c.width, c.norm_epsilon),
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

std::unique_ptr<Model> build_bert(const Settings& settings, const Scope& root) {
  const BertConfig config(settings);
  if (config.task == Task::masked_lm)
    return std::make_unique<BertForMaskedLm>(root, root / "cls.predictions", config);
  if (config.task == Task::embedding) return std::make_unique<BertEmbedder>(root, config);
  return std::make_unique<BertClassifier>(root, config);
}

}  // namespace

void register_bert() {
  register_model("bert", build_bert);
}

}  // namespace lockstep
