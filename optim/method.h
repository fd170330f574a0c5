#pragma once

#include <optional>

#include <lockstep/kernels/ops/update/update_math.h>
#include <lockstep/optim/update_rule.h>

namespace lockstep {

/// What checkpoints call the weights and their moving average. A rule names its own state.
constexpr std::string_view kWeightKind = "weight";
constexpr std::string_view kAverageKind = "average";

/// The range of a rate or a coefficient, which must fit FP32.
constexpr Bounds kFactor = at_least(0).at_most(1e38);

/// What `optimizer.type` and that type's own keys say.
struct Method {
  static Method read(const Settings& settings);

  /// Adam and AdamW are one kernel, and their rule has only the names of its state.
  static Method fused_adam(const AdamWOptions& options);

  UpdateRule rule;
  std::optional<AdamWOptions> adam;

  /// If present, the rule is only for hidden layers' matrices, and AdamW takes all other tensors.
  struct Rest {
    AdamWOptions adam;
    std::optional<double> lr;
  };
  std::optional<Rest> rest;
};

}  // namespace lockstep
