#pragma once

#include <lockstep/core/settings/registry.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// As `model.task` spells it.
std::string_view name_of(Task task);

Registry<ModelBuilder>& model_registry();

void register_built_in_losses();

/// The loss that the section names. The built-in ones come after all that are registered by the first call.
const LossBuilder& choose_loss(const Settings& settings, std::string_view fallback);

}  // namespace lockstep
