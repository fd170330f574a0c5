#pragma once

#include <lockstep/core/registry.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// As `model.task` spells it.
std::string_view name_of(Task task);

Registry<ModelBuilder>& model_registry();

/// With the built-in losses, which come after all that have been registered by the first call.
const Registry<LossBuilder>& loss_registry();

}  // namespace lockstep
