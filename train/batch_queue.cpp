#include <lockstep/train/batch_queue.h>

namespace lockstep {

BatchQueue::BatchQueue(Executor& executor, const BatchRoutine& routine, StateRef result)
    : executor_(executor), routine_(routine), result_(std::move(result)) {
  Device& device = executor.device();
  for (Buffers& buffers : buffers_) {
    buffers = {device.allocate_staging(routine.split.passes * routine.input.whole().spec.bytes()),
               device.allocate_staging(result_.spec.bytes()), device.create_event()};
    if (routine.predictions)
      buffers.predictions = device.allocate_staging(routine.split.passes * routine.predictions->spec.bytes());
  }
}

void BatchQueue::submit(const HostBatch& batch, const MicroBatch::Header& header, Inspector* inspector) {
  expect(!full(), "a buffer is free");
  Device& device = executor_.device();
  const StateRef& input = routine_.input.whole();
  Buffers& buffers = buffers_[submitted_++ % buffers_.size()];
  const auto image_of = [&](int64_t pass) { return buffers.inputs.get() + pass * input.spec.bytes(); };
  for (int64_t pass = 0; pass < routine_.split.passes; ++pass)
    routine_.input.pack(batch, pass, header, image_of(pass));
  for (const Call& call : routine_.calls) {
    if (call.takes_input)
      device.copy(executor_.address_of(input, call.slot), image_of(call.micro_batch), input.spec.bytes());
    inspector != nullptr ? executor_.run(call, *inspector) : executor_.run(call);
    if (routine_.predictions && call.takes_input && call.chunk == routine_.last_chunk) {
      const size_t bytes = routine_.predictions->spec.bytes();
      device.copy(buffers.predictions.get() + call.micro_batch * bytes,
                  executor_.address_of(*routine_.predictions), bytes);
    }
  }
  device.copy(buffers.result.get(), executor_.address_of(result_), result_.spec.bytes());
  device.record(buffers.done, Stream::compute);
}

const BatchQueue::Buffers& BatchQueue::await_oldest() {
  expect(!empty(), "a batch has been submitted");
  const Buffers& buffers = buffers_[taken_++ % buffers_.size()];
  executor_.await(buffers.done);
  return buffers;
}

}  // namespace lockstep
