// A language model and losses that use all that an objective can. test_objective.py has their PyTorch twins.

#include "objective.h"

#include <lockstep/lockstep.h>

namespace {

using namespace lockstep;

class WatchedBlock final : public Module {
 public:
  WatchedBlock(const Scope& scope, int64_t width)
      : Module(scope), up_(scope / "up", width, 2 * width), down_(scope / "down", 2 * width, width) {}

 private:
  Tensor forward(Tensor x) const override {
    const Tensor change = down_(tanh(up_(x)));
    const auto by_token = [&](Tensor values) {
      return reshape(mean(cast(values, DType::f32), {-1}), {x.size(0), -1});
    };
    scope().add_loss("change", by_token(change * change) * 0.3);
    scope().add_metric("size", by_token(abs(x)));
    return x + change;
  }

  ColumnLinear up_;
  RowLinear down_;
};

class CappedLm final : public LanguageModel {
 public:
  CappedLm(const Settings& settings, const Scope& root)
      : LanguageModel({.task = Task::causal_lm,
                       .inputs = Inputs::tokens,
                       .vocabulary = settings.require<int64_t>("vocab_size")}),
        width_(settings.require<int64_t>("width")),
        tokens_(root / "tokens", traits().vocabulary, width_),
        blocks_(root / "blocks", settings.require<int64_t>("depth"),
                [&](const Scope& scope, int64_t) { return WatchedBlock(scope, width_); }),
        head_(root / "head", tokens_, /*tied=*/false, &root, settings.require<double>("cap")) {}

  Tensor hidden(const Batch& batch) const override { return blocks_(tokens_(batch.inputs)); }
  const LmHead& head() const override { return head_; }

 private:
  int64_t width_;
  TokenEmbedding tokens_;
  Stack blocks_;
  LmHead head_;
};

// How far the model falls short of the reference, token by token or for a whole sample.
Loss shortfall(const Settings& settings, const Scope& scope) {
  const FrozenModel reference(scope / "reference", settings.require<std::string>("reference"));
  const bool by_sample = settings.get<bool>("by_sample", false);
  const auto compute = [=](Tensor log_probabilities, const Batch& batch) {
    const Tensor gap = reference.log_probabilities(batch) - log_probabilities;
    return Losses{.values = softplus(by_sample ? sum(gap, {1}) * 0.1 : gap), .correct = greater(0.01, gap)};
  };
  return {Loss::Targets::classes, compute, Loss::Takes::log_probabilities};
}

Loss distillation(const Settings& settings, const Scope& scope) {
  const FrozenModel teacher(scope / "teacher", settings.require<std::string>("reference"));
  return {Loss::Targets::classes, [=](Tensor logits, const Batch& batch) {
            const Tensor wanted = softmax(cast(teacher.predict(batch), DType::f32));
            const Tensor has_target = greater(batch.targets, -1);
            const Tensor values = reshape(sum(wanted * log_softmax(logits), {-1}), has_target.shape());
            return Losses{-values * has_target, has_target};
          }};
}

// How far any model's predictions are from a teacher's.
Loss imitation(const Settings& settings, const Scope& scope) {
  const FrozenModel teacher(scope / "teacher", settings.require<std::string>("reference"));
  const bool of_pairs = settings.get<bool>("pairs", false);
  return {of_pairs ? Loss::Targets::pairs : Loss::Targets::classes, [=](Tensor ours, const Batch& batch) {
            const Tensor gap = ours - teacher.predict(batch);
            scope.add_metric("gap", mean(gap * gap, {-1}));
            return Losses{reshape(mean(gap * gap, {-1}), {batch.present.size(0), -1})};
          }};
}

}  // namespace

void register_objectives() {
  register_model<CappedLm>("capped_lm");
  register_loss("shortfall", shortfall);
  register_loss("imitation", imitation);
  register_loss("distillation", distillation);
}
