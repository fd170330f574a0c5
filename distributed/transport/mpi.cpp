#include <array>

#include <lockstep/core/base/clock.h>
#include <lockstep/core/base/error.h>
#include <lockstep/distributed/transport/mpi.h>

namespace lockstep::mpi {

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> reason{};
  int length = 0;
  MPI_Error_string(status, reason.data(), &length);
  fail(Category::distributed, "{} failed: {}", call, reason.data());
}

bool finished(MPI_Request& request) {
  int done = 0;
  check(MPI_Test(&request, &done, MPI_STATUS_IGNORE), "an MPI transfer");
  return done != 0;
}

void await(MPI_Request& request) {
  poll_until([&] { return finished(request); });
}

}  // namespace lockstep::mpi
