#pragma once

#include <mpi.h>

namespace lockstep::mpi {

/// Throws a `distributed` error that names the call.
void check(int status, const char* call);

/// Advances the request and says whether it has ended. A null request has.
bool finished(MPI_Request& request);

/// MPI's own blocking calls spin, which starves a rank that shares the core.
void await(MPI_Request& request);

}  // namespace lockstep::mpi
