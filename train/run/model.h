#pragma once

#include <lockstep/distributed/transport/world.h>
#include <lockstep/experiment/hugging_face/weight_source.h>

namespace lockstep {

/// If the path is a run that has gone on since it wrote its model, the weights that this model would have
/// now. Otherwise empty. All ranks call it.
BlockSource weights_newer_than_model(const std::filesystem::path& folder_or_run, const World& world);

}  // namespace lockstep
