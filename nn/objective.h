#pragma once

#include <lockstep/nn/model.h>

namespace lockstep {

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

  /// `target_count` is how many of the batch's int32 targets are not negative.
  PassSums record(const Batch& batch, Tensor target_count) const;

 private:
  const Model& model_;
  Blueprint& blueprint_;
  Loss loss_;
  const LanguageModel* fused_ = nullptr;
};

}  // namespace lockstep
