// Each of these is PyTorch's loss of that name, with the mean over the global batch.

#include <lockstep/core/base/error.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/nn/layers/layers.h>
#include <lockstep/nn/losses/consulted_model.h>
#include <lockstep/nn/losses/preference.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

constexpr Bounds kLossWeight = at_least(0).at_most(1e30);

/// A config's list with a number for each output, or nothing.
class OutputWeights {
 public:
  OutputWeights(const Settings& settings, const Key& key, Scope scope)
      : settings_(settings),
        key_(key.names[0]),
        scope_(std::move(scope)),
        values_(settings.find<std::vector<double>>(key, kLossWeight)) {}

  /// Absent if the config has none.
  Tensor for_outputs_of(Tensor predictions) const {
    if (!values_) return {};
    const int64_t outputs = predictions.size(-1);
    if (std::ssize(*values_) != outputs)
      settings_.refuse(key_, fmt::format("must have a number for each of the model's {} outputs", outputs));
    return scope_.constant(key_, {outputs}, {values_->begin(), values_->end()});
  }

 private:
  Settings settings_;
  std::string key_;
  Scope scope_;
  std::optional<std::vector<double>> values_;
};

Tensor row_sums(Tensor x) {
  return reshape(sum(x, {-1}), {x.shape().begin(), x.shape().end() - 1});
}

// Broadcasting would turn a wrong shape into a wrong loss.
void expect_targets_like(const Shape& wanted, Tensor predictions, const Batch& batch) {
  if (batch.targets.shape() == wanted) return;
  fail(Category::config, "the model predicts {}, which does not suit the loss's targets {}",
       to_string(predictions.shape()), to_string(batch.targets.shape()));
}

/// A loss whose targets are shaped like the predictions.
Loss on_values(std::function<Losses(Tensor predictions, Tensor targets)> compute,
               Loss::Range range = Loss::Range::any) {
  return {.targets = Loss::Targets::values,
          .compute =
              [compute = std::move(compute)](Tensor predictions, const Batch& batch) {
                expect_targets_like(predictions.shape(), predictions, batch);
                return compute(predictions, batch.targets);
              },
          .range = range};
}

Loss cross_entropy_loss(const Settings& settings, const Scope& scope) {
  const double smoothing = settings.get_unrecorded<double>(
      about("label_smoothing", "The share of each target that is spread over all classes"), 0,
      at_least(0).at_most(1));
  const OutputWeights class_weights(settings, about("class_weights", "A number for each class"), scope);
  Loss loss{Loss::Targets::classes, [=](Tensor logits, const Batch& batch) {
              expect_targets_like({logits.shape().begin(), logits.shape().end() - 1}, logits, batch);
              const int64_t classes = logits.size(-1);
              Tensor chosen = one_hot(batch.targets, classes);
              const Tensor has_target = sum(chosen, {-1});
              Tensor shares = chosen;
              if (smoothing > 0)
                shares = chosen * (1 - smoothing) + has_target * (smoothing / static_cast<double>(classes));
              if (const Tensor weights = class_weights.for_outputs_of(logits)) {
                shares = shares * weights;
                chosen = chosen * weights;
              }
              return Losses{-row_sums(shares * log_softmax(logits)), row_sums(chosen),
                            if_else(row_sums(has_target), equal(argmax(logits), batch.targets), -1)};
            }};
  loss.ignores_padding = true;
  loss.is_plain_cross_entropy = smoothing == 0 && !settings.has("class_weights");
  return loss;
}

Loss binary_cross_entropy_loss(const Settings& settings, const Scope& scope) {
  const OutputWeights positive_weights(
      settings, about("pos_weight", "For each output, the weight of a positive target"), scope);
  return on_values(
      [=](Tensor logits, Tensor targets) {
        const Tensor weights = positive_weights.for_outputs_of(logits);
        const Tensor positive = weights ? targets * weights : targets;
        return Losses{.values = positive * softplus(-logits) + (1 - targets) * softplus(logits),
                      .correct = equal(greater(logits, 0), greater(targets, 0.5))};
      },
      Loss::Range::probabilities);
}

Loss squared_error_loss(const Settings& /*settings*/, const Scope& /*scope*/) {
  return on_values([](Tensor predictions, Tensor targets) {
    const Tensor error = predictions - targets;
    return Losses{error * error};
  });
}

Loss absolute_error_loss(const Settings& /*settings*/, const Scope& /*scope*/) {
  return on_values([](Tensor predictions, Tensor targets) { return Losses{abs(predictions - targets)}; });
}

Loss huber_loss(const Settings& settings, const Scope& /*scope*/) {
  const double delta = settings.get<double>(
      about("delta", "The error at which the loss turns from square to linear"), 1, above(0).at_most(1e18));
  return on_values([delta](Tensor predictions, Tensor targets) {
    const Tensor distance = abs(predictions - targets);
    const Tensor near = minimum(distance, delta);
    return Losses{near * (distance - near * 0.5)};
  });
}

// The mean is over samples and not over elements, as in "batchmean".
Loss kl_loss(const Settings& /*settings*/, const Scope& /*scope*/) {
  return on_values(
      [](Tensor logits, Tensor targets) {
        const Tensor log_targets = log(if_else(targets, targets, 1));  // 0 log 0 is 0
        return Losses{.values = row_sums(targets * (log_targets - log_softmax(logits))),
                      .correct = equal(argmax(logits), argmax(targets))};
      },
      Loss::Range::distribution);
}

Loss info_nce_loss(const Settings& settings, const Scope& scope) {
  const double temperature =
      settings.get<double>(about("temperature", "Divides the cosine similarities"), 0.05, at_least(1e-4));
  const bool is_symmetric =
      settings.get<bool>(about("symmetric", "Whether second texts also rank first texts"), false);
  const AllSamples all(scope / "info_nce");
  Loss loss{Loss::Targets::pairs, [=](Tensor vectors, const Batch& batch) {
              const int64_t rows = batch.present.size(0);
              const int64_t texts = vectors.size(0) / rows;
              const Tensor directions = vectors / sqrt(maximum(sum(vectors * vectors, {-1}), 1e-24));
              const auto text = [&, samples = reshape(directions, {rows, texts, -1})](int index) {
                return reshape(slice(samples, 1, index, 1), {rows, -1});
              };
              const Tensor is_candidate = all(batch.present);
              const auto ranking_loss = [&](Tensor queries, Tensor matches, Tensor negatives) {
                const auto scores_of = [&](Tensor others) {
                  return if_else(is_candidate, linear(queries, all(others)), -1e4) / temperature;
                };
                const Tensor scores = scores_of(matches);
                const Tensor hard = negatives ? scores_of(negatives) : Tensor();
                const Tensor peak = detach(max(hard ? maximum(scores, hard) : scores, {-1}));
                const Tensor terms = hard ? exp(scores - peak) + exp(hard - peak) : exp(scores - peak);
                return log(sum(terms, {-1})) + (peak - sum(queries * matches, {-1}) / temperature);
              };
              const Tensor first = text(0);
              const Tensor second = text(1);
              const Tensor forward = ranking_loss(first, second, texts > 2 ? text(2) : Tensor());
              return Losses{is_symmetric ? (forward + ranking_loss(second, first, {})) * 0.5 : forward};
            }};
  loss.takes_negatives = true;
  return loss;
}

Loss distillation_loss(const Settings& settings, const Scope& scope) {
  const auto teacher = settings.require<std::string>(
      may_change("teacher", "A Hugging Face folder whose model has the same tokenizer"));
  const double temperature = settings.get<double>(about("temperature", "Divides both models' logits"), 1,
                                                  at_least(0.01).at_most(100));
  const double weight = settings.get<double>(
      about("weight", "Of the divergence from the teacher. The cross-entropy on the data has the rest"), 0.9,
      above(0).at_most(1));
  Loss loss{.targets = Loss::Targets::classes, .takes = Loss::Takes::log_probabilities};
  loss.distillation = std::make_shared<Distillation>(
      Distillation{ConsultedModel(scope / "teacher", teacher), temperature, weight});
  return loss;
}

}  // namespace

void register_built_in_losses() {
  register_loss("cross_entropy", cross_entropy_loss);
  register_loss("binary_cross_entropy", binary_cross_entropy_loss);
  register_loss("mse", squared_error_loss);
  register_loss("mae", absolute_error_loss);
  register_loss("huber", huber_loss);
  register_loss("kl", kl_loss);
  register_loss("info_nce", info_nce_loss);
  register_loss("distill", distillation_loss);
  register_preference_losses();
}

}  // namespace lockstep
