#pragma once

#include <memory>

#include <lockstep/distributed/mesh.h>
#include <lockstep/kernels/cpu/device.h>

namespace lockstep {

/// Collectives among CPU ranks, along both axes of the mesh. All ranks call this together.
std::unique_ptr<Communicator> make_mpi_communicator(const Mesh& mesh, cpu::CpuDevice& device);

}  // namespace lockstep
