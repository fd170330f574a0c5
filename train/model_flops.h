#pragma once

#include <optional>

#include <lockstep/train/engine.h>

namespace lockstep {

/// What a step's speed is measured against. All ranks construct theirs together.
struct ModelFlops {
  explicit ModelFlops(const Engine& engine);

  /// Of the products that the model's forward and backward passes need, over all ranks. Work that is done
  /// again to save memory does not count, nor does the optimizer's. It is for each token, or else each
  /// sample.
  double each = 0;
  std::optional<double> peak;  ///< A second, of all ranks' devices, if it is known for each.
};

}  // namespace lockstep
