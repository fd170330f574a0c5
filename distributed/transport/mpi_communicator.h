#pragma once

#include <memory>

#include <lockstep/core/graph/collective.h>
#include <lockstep/distributed/transport/world.h>
#include <lockstep/kernels/cpu/device.h>

namespace lockstep {

/// Collectives among CPU ranks.
std::unique_ptr<Communicator> make_mpi_communicator(const World& world, cpu::CpuDevice& device);

/// "Open MPI v4.1.4", of the library that is loaded.
std::string mpi_version();

}  // namespace lockstep
