#pragma once

#include <optional>
#include <utility>

#include <lockstep/nn/model.h>

namespace lockstep {

/// A language model that a built-in loss compares the trained one with. Unlike a FrozenModel's, its blocks
/// run beside the trained model's, so a pipeline's stages share them and ZeRO 3 gathers one at a time.
class ConsultedModel {
 public:
  /// An empty folder stands for the trained model as it starts. If only adapters are trained, that is the
  /// same weights with the adapters off, and takes no memory.
  ConsultedModel(const Scope& scope, const std::string& folder);

  /// What its head sees, and that head. The trained model's blocks must have been recorded.
  std::pair<Tensor, const LmHead&> run(const LanguageModel& trained, const Batch& batch) const;

 private:
  Scope scope_;
  std::optional<FrozenModel> copy_;
};

struct Distillation {
  ConsultedModel teacher;
  double temperature;
  double weight;
};

}  // namespace lockstep
