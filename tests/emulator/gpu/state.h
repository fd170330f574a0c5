#pragma once

#include <mutex>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include "emulator/emulator.h"

namespace lockstep::emulator {

/// The one GPU that a process uses.
struct Gpu {
  std::recursive_mutex mutex;  ///< Held by every entry point, so also while queued work runs.
  Settings settings;
  Counts counts;
  std::mt19937_64 random;
  int ordinal = 0;
  cudaError_t failure = cudaSuccess;  ///< Sticky: every later call returns it.
  std::string complaint;
};

Gpu& gpu();

/// This process's place in mpirun's job, which is known before MPI starts.
int world_rank();

/// The shared memory that one block can opt in to.
size_t max_shared_bytes();

void complain(std::string message);

/// Breaks the GPU, as a faulting kernel does.
void fail_gpu(cudaError_t failure, std::string message);

/// Carries a library's status code from the check that failed to the library's entry point.
template <class Status>
struct Refusal {
  Status status;
  std::string reason;  ///< Empty if the caller is not to blame.
};

template <class Status, class... Args>
void require(bool holds, Status status, fmt::format_string<Args...> reason, Args&&... args) {
  if (!holds) throw Refusal<Status>{status, fmt::format(reason, std::forward<Args>(args)...)};
}

/// Runs the body of a library's entry point. The status for success is zero in every library.
template <class Status, class Body>
Status entry_point(std::string_view name, Body&& body) {
  const std::scoped_lock lock(gpu().mutex);
  try {
    body();
    return Status{};
  } catch (const Refusal<Status>& refusal) {
    if (!refusal.reason.empty()) complain(fmt::format("{}: {}", name, refusal.reason));
    return refusal.status;
  }
}

/// For a library on top of the runtime: any error of the runtime's becomes `status`.
template <class Status, class Body>
void through_runtime(Status status, Body&& body) {
  try {
    body();
  } catch (const Refusal<cudaError_t>& refusal) {
    throw Refusal<Status>{status, refusal.reason};
  }
}

/// Throws if there is no driver or the GPU has failed.
void require_working_gpu();

/// What cudaGetLastError returns on this thread.
cudaError_t& last_error();

template <class Body>
cudaError_t runtime_call(std::string_view name, Body&& body) {
  const auto status = entry_point<cudaError_t>(name, [&] {
    require_working_gpu();
    body();
  });
  if (status != cudaSuccess && status != cudaErrorNotReady) last_error() = status;
  return status;
}

}  // namespace lockstep::emulator
