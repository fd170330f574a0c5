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
  Loss::Targets targets() const { return loss_.targets; }

  /// Whether each target must lie from 0 to 1, and whether a sample's must add up to 1.
  bool takes_probabilities() const { return takes_probabilities_; }
  bool takes_distribution() const { return takes_distribution_; }

  /// Whether a token without a target adds nothing to the loss or to its weight. A user's loss may count it.
  bool ignores_padding() const { return is_cross_entropy_; }

  /// Whether the head is fused with the loss, and so can skip tokens.
  bool has_fused_head() const { return fused_ != nullptr; }

  /// `target_count` is how many of the batch's int32 targets are not negative.
  PassSums record(const Batch& batch, Tensor target_count) const;

 private:
  const Model& model_;
  Blueprint& blueprint_;
  Loss loss_;
  bool takes_probabilities_ = false;
  bool takes_distribution_ = false;
  bool is_cross_entropy_ = false;
  const LanguageModel* fused_ = nullptr;
};

}  // namespace lockstep
