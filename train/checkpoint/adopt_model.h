#pragma once

#include <lockstep/train/checkpoint/reader.h>

namespace lockstep {

/// Gives the section `model` what the checkpoint's run took from its data and its folder, where the config
/// leaves that open, and returns the model's record.
ModelRecord adopt_model(const Checkpoint& checkpoint, Config& config, Purpose purpose);

}  // namespace lockstep
