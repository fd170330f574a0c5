#pragma once

#include <optional>
#include <string>

#include <lockstep/train/engine.h>

namespace lockstep {

/// Gives this rank its GPU or its share of the host's cores, and connects it to the others. All ranks call
/// it.
Backend open_backend(DeviceChoice choice, const World& world);

// The only place where the program meets CUDA: gpus.cpp, or no_gpus.cpp in a build without it.

/// Why this process has no GPU, or nothing if it has one.
std::optional<std::string> obstacle_to_gpus();

/// Those of the driver, the runtime, cuDNN and NCCL.
std::string gpu_library_versions();

/// Opens the GPU that goes with this rank's place on its host. All ranks call it.
Backend open_gpu(const World& world);

}  // namespace lockstep
