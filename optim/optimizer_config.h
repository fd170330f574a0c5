#pragma once

#include <span>

#include <lockstep/nn/parameter.h>
#include <lockstep/optim/method.h>

namespace lockstep {

/// Tensors that are updated alike.
struct ParameterGroup {
  std::string name;  ///< Empty for the one that takes what no other matches.
  std::vector<std::string> match;
  std::vector<std::string> except;
  Method method;
  double lr_factor = 1;  ///< Of the schedule's rate.
  float weight_decay = 0;
  bool decays_vectors = false;
  std::optional<int> rest;  ///< The group that takes those of its tensors that its method is not for.
  Settings settings;
};

/// The config's section `optimizer`.
struct OptimizerConfig {
  static OptimizerConfig read(const Settings& settings);

  /// An index into `groups`. Refuses a tensor that two match.
  int group_of(const LogicalTensor& tensor) const;

  /// Refuses a pattern that matches nothing.
  void check(std::span<const LogicalTensor> tensors) const;

  double lr = 1e-3;
  float clip_norm = 0;  ///< 0 for no clipping.
  std::optional<double> ema_decay;
  DType state_precision = DType::f32;  ///< Of the rules' own state.
  std::vector<ParameterGroup> groups;
};

}  // namespace lockstep
