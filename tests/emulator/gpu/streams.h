#pragma once

// Queued work runs as late as it can: only when the host waits, and only what that wait depends on.
// Every function here needs the GPU's mutex, and throws Refusal<cudaError_t>.

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include <cuda_runtime_api.h>

namespace lockstep::emulator {

enum class Progress {
  done,
  pending,  ///< Waiting for another rank.
  stuck,    ///< Will never be done, through the caller's fault.
};

/// The point at which a stream has run its first `position` steps.
struct Mark {
  CUstream_st* stream = nullptr;
  uint64_t position = 0;
};

struct Step {
  Mark after;                     ///< Another stream's point to wait for, if any.
  std::function<Progress()> run;  ///< Called until it is done. Empty for a bare wait.
};

using Recording = std::vector<std::function<void()>>;

struct Capture {
  Recording recording;
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  bool invalidated = false;
};

}  // namespace lockstep::emulator

struct CUstream_st {
  std::deque<lockstep::emulator::Step> queue;
  uint64_t completed = 0;
  std::unique_ptr<lockstep::emulator::Capture> capture;
  bool destroyed = false;

  lockstep::emulator::Mark end() { return {this, completed + queue.size()}; }
};

namespace lockstep::emulator {

cudaStream_t create_stream();

/// Null is the default stream, which is not ordered with non-blocking streams.
CUstream_st& stream_of(cudaStream_t handle);

/// Queues the work, or records it if the stream is capturing.
void submit(cudaStream_t stream, std::function<void()> work);

/// The same, counted as a kernel and subject to the `illegal_address` fault.
void submit_kernel(cudaStream_t stream, std::function<void()> work);

bool reached(Mark mark);

/// Runs what the mark depends on, as far as is possible without blocking. Streams take their turns in a
/// seeded order.
Progress advance(Mark goal);

/// Blocks the host, and lets other threads into the emulator meanwhile.
void synchronize(Mark goal);
void synchronize_device();

/// Lets other threads into the emulator, and other ranks onto the core.
void yield_host();

/// For calls that cannot be made on a capturing stream. It invalidates the capture.
void refuse_if_capturing(CUstream_st& stream, cudaError_t status = cudaErrorStreamCaptureUnsupported);

/// For calls that allocate, synchronise or query, which a capture forbids on any stream.
void refuse_during_capture();

void discard_queued_work();

}  // namespace lockstep::emulator
