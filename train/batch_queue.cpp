#include <lockstep/train/batch_queue.h>

namespace lockstep {

BatchQueue::BatchQueue(Executor& executor, const BatchRoutine& routine, StateRef result)
    : executor_(executor), routine_(routine), result_(std::move(result)) {
  Device& device = executor.device();
  for (Buffers& slot : slots_) {
    slot = {device.allocate_staging(routine.split.passes * routine.input.whole().spec.bytes()),
            device.allocate_staging(result_.spec.bytes()), device.create_event()};
  }
}

void BatchQueue::submit(const Batch& batch, const MicroBatch::Header& header, Inspector* inspector) {
  expect(!full(), "a buffer is free");
  Device& device = executor_.device();
  const StateRef& input = routine_.input.whole();
  Buffers& slot = slots_[submitted_++ % slots_.size()];
  int64_t pass = 0;
  for (const Call& call : routine_.calls) {
    for (int i = 0; i < call.repeats; ++i, ++pass) {
      if (pass < routine_.split.passes) {
        std::byte* image = slot.inputs.get() + pass * input.spec.bytes();
        routine_.input.pack(batch, pass, header, image);
        device.copy(executor_.address_of(input), image, input.spec.bytes());
      }
      inspector != nullptr ? executor_.run(call.section, *inspector) : executor_.run(call.section);
    }
  }
  device.copy(slot.result.get(), executor_.address_of(result_), result_.spec.bytes());
  device.record(slot.done, Stream::compute);
}

const std::byte* BatchQueue::await_oldest() {
  expect(!empty(), "a batch has been submitted");
  const Buffers& slot = slots_[taken_++ % slots_.size()];
  executor_.await(slot.done);
  return slot.result.get();
}

}  // namespace lockstep
