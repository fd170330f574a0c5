#pragma once

#include <lockstep/nn/recording.h>

// Whether a model treats its samples, or its tokens, one by one shows when it is recorded at two sizes. The
// axes that differ between the two graphs are those of the batch, and the checker of placements follows them.
namespace lockstep {

/// A model that is recorded only to be checked.
struct Trial {
  explicit Trial(LayerOptions options) : blueprint{.options = std::move(options)} {}

  StateTable states;
  Constants constants;
  Blueprint blueprint;
  std::unique_ptr<Model> model;
  std::optional<Recording> recording;
  /// What the other trial has more of: samples, tokens or both. Primes are best.
  std::vector<int64_t> sizes;
  int64_t input_rows = 0;  ///< Of Batch::inputs.
  Tensor only_result;      ///< If there is one, what it does not need goes unchecked, as side terms do.

  bool sees_all_samples() const { return blueprint.coupling && blueprint.coupling->in_evaluation; }
};

/// Throws Misplaced unless the graph gives the same result however `what` is shared out. Returns the first op
/// without a sharding rule that takes or gives something for each token, or null. On the data axis, the
/// caller checks the numbers.
const Node* check_independence(const Trial& one, const Trial& other, MeshAxis axis, const std::string& what);

/// Throws Misplaced if an op takes a number from the host that differs between them, as x / x.size(0) does.
void check_same_numbers(const Trial& one, const Trial& other, const std::string& what);

}  // namespace lockstep
