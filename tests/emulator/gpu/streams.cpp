#include "emulator/gpu/streams.h"

#include <algorithm>

#include "emulator/gpu/state.h"

namespace lockstep::emulator {
namespace {

/// The default stream first. A destroyed stream stays, because its work still runs.
std::deque<CUstream_st>& streams() {
  static auto* const all = new std::deque<CUstream_st>(1);
  return *all;
}

/// Extends `goals`, which hold one mark for each stream, to all that `mark` depends on.
void add_dependencies(Mark mark, std::vector<Mark>& goals) {
  if (reached(mark)) return;
  CUstream_st& stream = *mark.stream;
  auto known = std::ranges::find(goals, &stream, &Mark::stream);
  if (known == goals.end()) known = goals.insert(known, {&stream, stream.completed});
  const uint64_t first = known->position;
  known->position = std::max(first, mark.position);
  for (uint64_t position = first; position < mark.position; ++position) {
    add_dependencies(stream.queue[position - stream.completed].after, goals);
  }
}

Progress run_next_step(CUstream_st& stream) {
  const Step& step = stream.queue.front();
  if (!reached(step.after)) return Progress::pending;
  const Progress progress = step.run ? step.run() : Progress::done;
  if (progress == Progress::done) {
    stream.queue.pop_front();
    ++stream.completed;
  }
  return progress;
}

void block_until(Mark goal) {
  for (Progress progress = advance(goal); progress != Progress::done; progress = advance(goal)) {
    if (progress == Progress::stuck) {
      fail_gpu(cudaErrorLaunchTimeout, "the host waits for a collective that has failed, and would hang");
    }
    yield_host();
  }
}

}  // namespace

cudaStream_t create_stream() {
  return &streams().emplace_back();
}

CUstream_st& stream_of(cudaStream_t handle) {
  if (handle == nullptr) return streams().front();
  const bool known = std::ranges::any_of(streams(), [&](const CUstream_st& one) { return &one == handle; });
  require(known && !handle->destroyed, cudaErrorInvalidResourceHandle, "the stream does not exist");
  return *handle;
}

void submit(cudaStream_t stream, std::function<void()> work) {
  CUstream_st& target = stream_of(stream);
  if (target.capture) {
    require(!target.capture->invalidated, cudaErrorStreamCaptureInvalidated, "the capture has failed");
    target.capture->recording.push_back(std::move(work));
    return;
  }
  target.queue.push_back({.run = [work = std::move(work)] {
    work();
    return Progress::done;
  }});
}

void submit_kernel(cudaStream_t stream, std::function<void()> work) {
  if (!stream_of(stream).capture) ++gpu().counts.kernel_launches;
  submit(stream, [work = std::move(work)] {
    if (++gpu().counts.kernels_run != gpu().settings.faults.illegal_address) return work();
    gpu().failure = cudaErrorIllegalAddress;
  });
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  return runtime_call("enqueue", [&] { submit_kernel(stream, std::move(work)); });
}

bool reached(Mark mark) {
  return mark.stream == nullptr || mark.stream->completed >= mark.position;
}

Progress advance(Mark goal) {
  std::vector<Mark> goals;
  add_dependencies(goal, goals);
  std::ranges::shuffle(goals, gpu().random);

  // The first stream that can move always does, so one stream gets as far ahead as its waits allow.
  Progress outcome = Progress::pending;
  const auto moves = [&](Mark mark) {
    if (reached(mark)) return false;
    const Progress progress = run_next_step(*mark.stream);
    if (progress == Progress::stuck) outcome = progress;
    return progress == Progress::done;
  };
  do {
    require_working_gpu();
  } while (std::ranges::any_of(goals, moves));
  return reached(goal) ? Progress::done : outcome;
}

void synchronize(Mark goal) {
  refuse_during_capture();
  ++gpu().counts.synchronizations;
  block_until(goal);
}

void synchronize_device() {
  refuse_during_capture();
  ++gpu().counts.synchronizations;
  std::vector<Mark> ends;
  for (CUstream_st& stream : streams()) {
    if (!stream.queue.empty()) ends.push_back(stream.end());
  }
  std::ranges::shuffle(ends, gpu().random);
  for (const Mark end : ends) block_until(end);
}

void yield_host() {
  gpu().mutex.unlock();
  std::this_thread::yield();
  gpu().mutex.lock();
}

void refuse_if_capturing(CUstream_st& stream, cudaError_t status) {
  if (stream.capture) stream.capture->invalidated = true;
  require(!stream.capture, status, "not allowed while a stream is capturing");
}

void refuse_during_capture() {
  for (CUstream_st& stream : streams()) {
    if (!stream.capture || stream.capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool binds_this_thread = stream.capture->mode == cudaStreamCaptureModeGlobal ||
                                   stream.capture->thread == std::this_thread::get_id();
    if (binds_this_thread) refuse_if_capturing(stream);
  }
}

void discard_queued_work() {
  for (CUstream_st& stream : streams()) {
    stream.completed += stream.queue.size();
    stream.queue.clear();
    stream.capture.reset();
  }
}

}  // namespace lockstep::emulator
