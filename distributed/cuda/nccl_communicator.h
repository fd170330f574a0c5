#pragma once

#include <memory>

#include <lockstep/distributed/mesh.h>
#include <lockstep/distributed/world.h>
#include <lockstep/kernels/cuda/device.h>

namespace lockstep {

/// Collectives among GPUs, along both axes of the mesh. All ranks call this together.
std::unique_ptr<Communicator> make_nccl_communicator(const World& world, const Mesh& mesh,
                                                     cuda::CudaDevice& device);

}  // namespace lockstep
