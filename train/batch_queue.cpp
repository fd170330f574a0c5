#include <lockstep/train/batch_queue.h>

namespace lockstep {

void BatchQueue::Staging::reserve(Device& device, size_t wanted) {
  if (wanted <= bytes) return;
  bytes = std::max(wanted, 2 * bytes);
  memory.reset();
  memory = device.allocate_staging(bytes);
}

BatchQueue::BatchQueue(Executor& executor, const BatchRoutine& routine, StateRef result)
    : executor_(executor), routine_(routine), result_(std::move(result)) {
  for (Buffers& buffers : buffers_) {
    buffers.result =
        executor.device().allocate_staging(result_.spec.bytes() + routine.side_sums.spec.bytes());
    buffers.done = executor.device().create_event();
    make_room(buffers, routine.typical.passes);
  }
}

// Only packed batches differ, and one that needs more than any before it is soon rare.
void BatchQueue::make_room(Buffers& buffers, std::span<const Pass> passes) {
  buffers.starts.assign(1, {});
  for (const Pass& pass : passes) {
    const Start last = buffers.starts.back();
    const size_t predictions =
        routine_.predictions.empty() ? 0 : routine_.predictions[pass.size].spec.bytes();
    buffers.starts.push_back(
        {last.input + routine_.inputs[pass.size].whole().spec.bytes(), last.predictions + predictions});
  }
  buffers.inputs.reserve(executor_.device(), buffers.starts.back().input);
  buffers.predictions.reserve(executor_.device(), buffers.starts.back().predictions);
}

void BatchQueue::queue_passes(Buffers& buffers, const HostBatch& batch, const MicroBatch::Header& header,
                              Inspector* inspector) {
  Device& device = executor_.device();
  make_room(buffers, batch.share.passes);
  const auto image_of = [&](size_t pass) { return buffers.inputs.memory.get() + buffers.starts[pass].input; };
  work_.clear();
  for (const Pass& pass : batch.share.passes)
    work_.push_back(
        {pass.size, routine_.inputs[pass.size].pack(batch, pass, header, image_of(work_.size()))});

  routine_.list_calls(work_, calls_);
  if (routine_.update) calls_.pop_back();
  for (const Call& call : calls_) {
    if (call.takes_input) {
      const StateRef& input = routine_.inputs[work_[call.micro_batch].size].whole();
      device.copy(executor_.address_of(input, call.slot), image_of(call.micro_batch), input.spec.bytes());
    }
    inspector != nullptr ? executor_.run(call, *inspector) : executor_.run(call);
    if (!routine_.predictions.empty() && call.takes_input && call.chunk == routine_.last_chunk()) {
      const StateRef& predictions = routine_.predictions[work_[call.micro_batch].size];
      device.copy(buffers.predictions.memory.get() + buffers.starts[call.micro_batch].predictions,
                  executor_.address_of(predictions), predictions.spec.bytes());
    }
  }
  executor_.join_transfers();
}

void BatchQueue::run_passes(const HostBatch& batch, const MicroBatch::Header& header, Inspector& inspector) {
  expect(empty(), "no batch is under way");
  queue_passes(buffers_[0], batch, header, &inspector);
}

void BatchQueue::submit(const HostBatch& batch, const MicroBatch::Header& header, Inspector* inspector) {
  expect(!full(), "a buffer is free");
  Device& device = executor_.device();
  Buffers& buffers = buffers_[submitted_++ % buffers_.size()];
  queue_passes(buffers, batch, header, inspector);
  if (routine_.update)
    inspector != nullptr ? executor_.run(*routine_.update, *inspector) : executor_.run(*routine_.update);
  device.copy(buffers.result.get(), executor_.address_of(result_), result_.spec.bytes());
  if (const StateRef& sums = routine_.side_sums; sums.spec.bytes() > 0)
    device.copy(buffers.result.get() + result_.spec.bytes(), executor_.address_of(sums), sums.spec.bytes());
  device.record(buffers.done, Stream::compute);
}

std::span<const float> BatchQueue::side_words() const {
  const std::byte* result = buffers_[(taken_ - 1) % buffers_.size()].result.get();
  return {reinterpret_cast<const float*>(result + result_.spec.bytes()), routine_.side_terms.names.size()};
}

std::vector<const float*> BatchQueue::take_predictions() {
  const Buffers& buffers = await_oldest();
  std::vector<const float*> passes;
  for (const Start& start : std::span(buffers.starts).first(buffers.starts.size() - 1))
    passes.push_back(reinterpret_cast<const float*>(buffers.predictions.memory.get() + start.predictions));
  return passes;
}

const BatchQueue::Buffers& BatchQueue::await_oldest() {
  expect(!empty(), "a batch has been submitted");
  const Buffers& buffers = buffers_[taken_++ % buffers_.size()];
  executor_.await(buffers.done);
  return buffers;
}

}  // namespace lockstep
