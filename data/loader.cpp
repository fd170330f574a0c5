#include <algorithm>

#include <lockstep/core/error.h>
#include <lockstep/data/loader.h>

namespace lockstep {

Loader::Loader(const Dataset& dataset, const LoaderOptions& options)
    : dataset_(dataset),
      format_(dataset.format()),
      options_(options),
      order_(dataset.sources(), options.seed, options.shuffle) {
  expect(options.batch_size > 0 && options.first_row >= 0 && options.rows >= 0 &&
             options.first_row + options.rows <= options.batch_size,
         "a rank's rows lie within the global batch");
  expect(options.capacity >= options.rows, "a batch has room for the rank's rows");
  expect(options.start >= 0 && options.end >= 0, "positions are not negative");
  if (options.shuffle) dataset.warn_if_slow_to_shuffle();
  for (Slot& slot : slots_) {
    slot.inputs.resize(options.capacity * format_.input_words());
    slot.targets.resize(options.capacity * format_.target_words());
    slot.batch = {.inputs = slot.inputs, .targets = slot.targets};
  }
  thread_ = std::jthread([this](const std::stop_token& stop) { prefetch(stop); });
}

const HostBatch& Loader::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return filled_ > delivered_ || error_; });
  if (filled_ == delivered_) std::rethrow_exception(error_);
  const HostBatch& batch = slots_[delivered_++ % kSlots].batch;
  changed_.notify_all();
  return batch;
}

void Loader::prefetch(const std::stop_token& stop) {
  // One slot is left alone for the batch that the caller still holds.
  const auto has_room = [&] { return filled_ - delivered_ < kSlots - 1; };
  std::unique_lock lock(mutex_);
  while (!error_ && changed_.wait(lock, stop, has_room) && !stop.stop_requested()) {
    const int64_t index = filled_;
    lock.unlock();
    try {
      fill(slots_[index % kSlots], index, stop);
      lock.lock();
      ++filled_;
    } catch (...) {
      lock.lock();
      error_ = std::current_exception();
    }
    changed_.notify_all();
  }
}

void Loader::fill(Slot& slot, int64_t index, const std::stop_token& stop) const {
  const int64_t first = options_.start + index * options_.batch_size + options_.first_row;
  const int64_t samples = std::clamp<int64_t>(options_.end - first, 0, options_.rows);
  const int64_t input_words = format_.input_words();
  const int64_t target_words = format_.target_words();
  const std::span inputs(slot.inputs);
  const std::span targets(slot.targets);
  for (int64_t row = 0; row < samples && !stop.stop_requested(); ++row) {
    dataset_.read_words(order_.sample_at(first + row), inputs.subspan(row * input_words, input_words),
                        targets.subspan(row * target_words, target_words),
                        options_.augments ? std::optional(Draw{options_.seed, first + row}) : std::nullopt);
  }
  std::ranges::fill(inputs.subspan(samples * input_words), 0);
  std::ranges::fill(targets.subspan(samples * target_words),
                    format_.targets.dtype == DType::i32 ? kNoTarget : 0);
  slot.batch.samples = samples;
}

}  // namespace lockstep
