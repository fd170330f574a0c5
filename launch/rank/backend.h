#pragma once

#include <lockstep/train/engine.h>

namespace lockstep {

/// Gives this rank its GPU or its share of the host's cores, and connects it to the others. All ranks call
/// it.
Backend open_backend(DeviceChoice choice, const World& world);

}  // namespace lockstep
