#pragma once

#include <lockstep/nn/model.h>

namespace lockstep {

/// Whether there is a prediction for each token, and not one for each sample.
constexpr bool predicts_tokens(Task task) {
  return task == Task::causal_lm || task == Task::masked_lm;
}

/// What one pass adds to a step's or an evaluation's sums. Each tensor is FP32 [1].
struct PassSums {
  Tensor loss;
  Tensor weight;   ///< What the loss is divided by.
  Tensor correct;  ///< This and the next are absent if there is no accuracy.
  Tensor judged;
  int64_t nominal_weight = 1;  ///< Of a row in which nothing is masked or weighted.
};

/// A model together with the config's loss.
class Objective {
 public:
  /// Reads the section `loss`, and refuses one that does not suit the model's task.
  Objective(const Model& model, const Settings& settings, Blueprint& blueprint);

  const Model& model() const { return model_; }
  const Loss& loss() const { return loss_; }

  /// Whether a token without a target adds nothing to the loss or to its weight. A user's loss may count it.
  bool ignores_padding() const { return loss_.ignores_padding || chunked_ != nullptr; }

  /// Whether the head works in chunks, and so can skip tokens.
  bool has_chunked_head() const { return chunked_ != nullptr; }

  /// `target_count` is how many of the batch's int32 targets are not negative.
  PassSums record(const Batch& batch, Tensor target_count, bool counts_correct) const;

  /// The model's predictions, with a row for each sample.
  Tensor record_predictions(const Batch& batch) const;

 private:
  Losses record_losses(const Batch& batch) const;
  PassSums record_preferences(const Batch& batch) const;
  void report_by_source(Tensor losses, bool is_of_head) const;

  const Model& model_;
  Blueprint& blueprint_;
  Loss loss_;
  const LanguageModel* chunked_ = nullptr;
};

}  // namespace lockstep
