#pragma once

#include <optional>
#include <string>

#include <lockstep/train/engine.h>

// The only place where the program meets CUDA. A build without it has no_gpus.cpp for gpus.cpp.
namespace lockstep {

/// Why this process has no GPU, or nothing if it has one.
std::optional<std::string> obstacle_to_gpus();

/// Those of the driver, the runtime, cuDNN and NCCL.
std::string gpu_library_versions();

/// Opens the GPU that goes with this rank's place on its host. All ranks call it.
Backend open_gpu(const World& world);

}  // namespace lockstep
