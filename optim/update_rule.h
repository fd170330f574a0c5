#pragma once

#include <functional>
#include <string>
#include <vector>

#include <lockstep/core/graph/tensor.h>
#include <lockstep/core/settings/settings.h>

namespace lockstep {

/// One step of an optimizer on a stretch of parameters. A rule replaces `weight` and `state` by their new
/// values, with ordinary ops. Lockstep keeps those unless the step is skipped.
///
/// The vectors here are FP32 and flat. They hold whichever elements of some parameters this rank updates,
/// with zeros between them. So a rule works element by element, and learns about whole tensors through the
/// two functions, which are right under any sharding. Only Lockstep derives from it.
class Update {
 public:
  virtual ~Update() = default;

  /// For each element of such a vector, the L2 norm of the whole tensor that it belongs to.
  virtual Tensor tensor_norms(Tensor x) const = 0;

  /// Such a vector with `map` applied to each whole tensor, which it takes and gives as [outputs, all else].
  virtual Tensor map_matrices(Tensor x, const std::function<Tensor(Tensor)>& map) const = 0;

  Tensor weight;
  std::vector<Tensor> state;     ///< One for each of the rule's names, and zero before the first step.
  Tensor gradient;               ///< Of the global batch's loss, after clipping.
  Tensor learning_rate;          ///< [1]: the schedule's, for this group.
  Tensor count;                  ///< [1]: the updates so far, with this one. Skipped steps do not count.
  double weight_decay = 0;       ///< The config's, or 0 where it does not apply. The rule must apply it.
  DType precision = DType::f32;  ///< The run's, for a rule whose products should be as fast as the model's.
};

struct UpdateRule {
  /// Names for the state, of lower-case letters, digits and underscores. Checkpoints hold it under them.
  std::vector<std::string> state;
  std::function<void(Update&)> apply;
};

/// Makes it `optimizer.type: <name>`. `build` reads the rule's own keys of that section, or of a group's.
void register_optimizer(std::string name, std::function<UpdateRule(const Settings& settings)> build);

}  // namespace lockstep
