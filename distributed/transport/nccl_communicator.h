#pragma once

#include <memory>

#include <lockstep/core/graph/collective.h>
#include <lockstep/distributed/transport/world.h>
#include <lockstep/kernels/cuda/device.h>

namespace lockstep {

/// Collectives among GPUs.
std::unique_ptr<Communicator> make_nccl_communicator(const World& world, cuda::CudaDevice& device);

}  // namespace lockstep
