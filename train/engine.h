#pragma once

#include <lockstep/compiler/rank_program.h>
#include <lockstep/core/runtime/executor.h>
#include <lockstep/distributed/transport/world.h>
#include <lockstep/kernels/fast_routes.h>

namespace lockstep {

/// What a rank runs on.
struct Backend {
  /// For the tensors of this rank.
  size_t available_bytes() const {
    return device->target().kind == DeviceKind::cuda ? free_gpu_bytes : host_bytes;
  }

  std::unique_ptr<Device> device;
  std::unique_ptr<Communicator> communicator;  ///< Null for a job of one rank.
  size_t free_gpu_bytes = 0;
  size_t host_bytes = 0;          ///< This rank's share of its host's memory.
  RouteSwitch* routes = nullptr;  ///< The device's, if it is a GPU.
  std::string gpu_and_versions;   ///< All that a route check's result depends on, beside the shapes.
};

/// This rank's part of the model on its device, with its program checked against those of all other ranks.
/// The weights are still to be set. All ranks construct theirs together.
struct Engine {
  Engine(const Experiment& experiment, const RankProgram& program, const World& world,
         const Backend& backend);

  const Experiment& experiment;
  const World& world;
  const RankProgram& program;
  Executor executor;
};

void fill_constants(Executor& executor, const Constants& constants);

}  // namespace lockstep
