// The CUDA runtime's streams, events and graphs.

#include "emulator/gpu/handles.h"
#include "emulator/gpu/state.h"
#include "emulator/gpu/streams.h"

using namespace lockstep::emulator;

namespace {

struct Event {
  Mark mark;  // of the latest record
  bool queried = false;
  bool timed = false;
  bool recorded = false;
};

using Events = Handles<cudaEvent_t, Event, cudaErrorInvalidResourceHandle>;
using Graphs = Handles<cudaGraph_t, Recording, cudaErrorInvalidValue>;
using Instances = Handles<cudaGraphExec_t, std::shared_ptr<const Recording>, cudaErrorInvalidValue>;

void query(Mark mark) {
  if (advance(mark) == Progress::done) return;
  yield_host();
  throw Refusal<cudaError_t>{cudaErrorNotReady};
}

}  // namespace

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return runtime_call(__func__, [&] {
    require(flags == cudaStreamNonBlocking, cudaErrorNotSupported, "only non-blocking streams are emulated");
    *pStream = create_stream();
  });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return cudaStreamCreateWithPriority(pStream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    require(stream != nullptr, cudaErrorInvalidResourceHandle, "the default stream cannot be destroyed");
    stream_of(stream).destroyed = true;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    refuse_if_capturing(stream_of(stream));
    synchronize(stream_of(stream).end());
  });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    refuse_if_capturing(stream_of(stream));
    refuse_during_capture();
    query(stream_of(stream).end());
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_call(__func__, [&] {
    require(flags == cudaEventWaitDefault, cudaErrorInvalidValue, "flags {} need a capture", flags);
    refuse_if_capturing(stream_of(stream), cudaErrorStreamCaptureIsolation);
    const Mark mark = Events::get(event).mark;
    if (!gpu().settings.faults.drop_waits) stream_of(stream).queue.push_back({.after = mark});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call(__func__,
                      [&] { *event = Events::create({.timed = (flags & cudaEventDisableTiming) == 0}); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__, [&] { Events::destroy(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    refuse_if_capturing(stream_of(stream));  // CUDA would fork the graph here, which is not emulated
    Events::get(event) = {
        .mark = stream_of(stream).end(), .timed = Events::get(event).timed, .recorded = true};
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call(__func__, [&] {
    refuse_during_capture();
    Event& state = Events::get(event);
    const bool first_query = !std::exchange(state.queried, true);
    if (first_query && !reached(state.mark)) throw Refusal<cudaError_t>{cudaErrorNotReady};
    query(state.mark);
  });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call(__func__, [&] {
    for (cudaEvent_t event : {start, end}) {
      const Event& state = Events::get(event);
      require(state.timed && state.recorded, cudaErrorInvalidResourceHandle, "the event holds no time");
      if (!reached(state.mark)) throw Refusal<cudaError_t>{cudaErrorNotReady};
    }
    *ms = 0;  // emulation says nothing of speed
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call(__func__, [&] { synchronize(Events::get(event).mark); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return runtime_call(__func__, [&] {
    require(stream != nullptr, cudaErrorStreamCaptureUnsupported, "the default stream cannot capture");
    require(!stream_of(stream).capture, cudaErrorIllegalState, "the stream is capturing already");
    stream->capture = std::make_unique<Capture>(Capture{.mode = mode});
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  return runtime_call(__func__, [&] {
    *pGraph = nullptr;
    const std::unique_ptr<Capture> capture = std::move(stream_of(stream).capture);
    require(capture != nullptr, cudaErrorIllegalState, "the stream is not capturing");
    require(capture->mode == cudaStreamCaptureModeRelaxed || capture->thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    if (capture->invalidated) throw Refusal<cudaError_t>{cudaErrorStreamCaptureInvalidated};
    *pGraph = Graphs::create(std::move(capture->recording));
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return runtime_call(__func__, [&] {
    *pGraphExec = Instances::create(std::make_shared<const Recording>(Graphs::get(graph)));
  });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  return runtime_call(__func__, [&] {
    refuse_if_capturing(stream_of(stream));
    submit(stream, [recording = Instances::get(graphExec)] {
      for (const auto& work : *recording) {
        if (gpu().failure == cudaSuccess) work();
      }
    });
    ++gpu().counts.graph_launches;
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call(__func__, [&] { Graphs::destroy(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return runtime_call(__func__, [&] { Instances::destroy(graphExec); });
}
