#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/nn/registries.h>

namespace lockstep {
namespace {

Registry<LossBuilder>& registered_losses() {
  static Registry<LossBuilder> registry;
  return registry;
}

}  // namespace

Losses Loss::operator()(Tensor predictions, const Batch& batch) const {
  const ModuleScope inside(predictions.graph(), "the loss");
  return compute(cast(predictions, DType::f32), batch);
}

void register_loss(std::string name, LossBuilder build) {
  registered_losses().add(std::move(name), std::move(build));
}

const LossBuilder& choose_loss(const Settings& settings, std::string_view fallback) {
  register_built_in_losses();
  return registered_losses().choose(settings, about("type", "What is minimised", "that of `model.task`"),
                                    fallback);
}

}  // namespace lockstep
