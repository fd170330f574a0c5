#include <algorithm>
#include <future>
#include <numeric>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/cpus.h>
#include <lockstep/core/base/error.h>
#include <lockstep/data/loader.h>

namespace lockstep {

Loader::Loader(const Dataset& dataset, const LoaderOptions& options)
    : dataset_(dataset),
      format_(dataset.format()),
      options_(options),
      order_(dataset.sources(), options.seed, options.shuffle, options.origin) {
  expect(options.batch_size > 0 && options.start >= 0 && options.end >= 0,
         "a batch has samples, and positions are not negative");
  expect(options.measures || !options.trims, "rows that are trimmed are measured");
  if (options.shuffle) dataset.warn_if_slow_to_shuffle();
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
  const int64_t first = options_.start + index * options_.batch_size;
  const int64_t samples = std::clamp<int64_t>(options_.end - first, 0, options_.batch_size);
  const int64_t texts = format_.texts();
  slot.lengths.resize(options_.measures ? samples * texts : 0);
  for (int64_t place = 0; options_.measures && place < samples; ++place) {
    if (stop.stop_requested()) return;
    dataset_.measure(order_.sample_at(first + place), *options_.measures,
                     std::span(slot.lengths).subspan(place * texts, texts));
  }

  BatchShare& share = slot.batch.share;
  if (options_.share_out) {
    share = options_.share_out(samples, slot.lengths);
  } else {
    share.places.resize(samples);
    std::iota(share.places.begin(), share.places.end(), 0);
  }
  make_room(slot);
  read_rows(slot, first, stop);
}

// One thread cannot turn images into floats as fast as a GPU takes them.
void Loader::read_rows(Slot& slot, int64_t first, const std::stop_token& stop) const {
  constexpr size_t kWordsForEachReader = size_t{1} << 20;
  const size_t most =
      dataset_.suits_several_readers() && !options_.trims ? std::min<size_t>(usable_cpus(), 8) : 1;
  const size_t readers = std::clamp<size_t>(slot.words.size() / kWordsForEachReader, 1, most);
  const size_t rows = slot.batch.rows.size();
  const auto read_part = [&](size_t part) {
    for (size_t row = rows * part / readers; row < rows * (part + 1) / readers && !stop.stop_requested();
         ++row)
      read_row(slot, slot.batch.rows[row], first + slot.batch.share.places[row]);
  };
  std::vector<std::future<void>> others;
  for (size_t part = 1; part < readers; ++part)
    others.push_back(std::async(std::launch::async, read_part, part));
  read_part(0);
  for (std::future<void>& other : others) other.get();  // in order, so the first bad row is the one reported
}

void Loader::make_room(Slot& slot) const {
  const auto lengths_of = [&](int64_t place) {
    const int64_t texts = options_.measures ? format_.texts() : 0;
    return std::span<const int32_t>(slot.lengths).subspan(place * texts, texts);
  };
  const auto words_of = [&](int64_t place) -> std::pair<int64_t, int64_t> {
    if (!options_.trims) return {format_.input_words(), format_.target_words()};
    const int64_t width = std::ranges::max(lengths_of(place));
    return {format_.input_words() / format_.inputs.columns() * width,
            format_.has_token_targets() ? width * format_.texts() : format_.target_words()};
  };
  int64_t words = 0;
  for (const int64_t place : slot.batch.share.places) words += words_of(place).first + words_of(place).second;
  slot.words.resize(words);

  slot.batch.rows.clear();
  std::span<const int32_t> rest = slot.words;
  for (const int64_t place : slot.batch.share.places) {
    const auto [inputs, targets] = words_of(place);
    slot.batch.rows.push_back({rest.first(inputs), rest.subspan(inputs, targets), lengths_of(place)});
    rest = rest.subspan(inputs + targets);
  }
}

void Loader::read_row(Slot& slot, HostRow& row, int64_t position) const {
  const std::span words = std::span(slot.words).subspan(row.inputs.data() - slot.words.data());
  if (options_.trims) slot.padded.resize(format_.input_words() + format_.target_words());
  const std::span padded = options_.trims ? std::span(slot.padded) : words;
  const std::span targets = padded.subspan(format_.input_words(), format_.target_words());
  const int64_t sample = order_.sample_at(position);
  row.source = narrow<int32_t>(std::ranges::upper_bound(dataset_.sources(), sample, {}, &MixedSource::first) -
                               dataset_.sources().begin() - 1);
  row.is_one_document = dataset_.is_one_document(sample);
  dataset_.read_words(sample, padded.first(format_.input_words()), targets,
                      options_.augments ? std::optional(Draw{options_.seed, position}) : std::nullopt);
  if (!options_.trims) return;
  auto next = words.begin();
  const int64_t by_token = format_.has_token_targets() ? std::ssize(padded) : format_.input_words();
  for (int64_t first = 0; first < by_token; first += format_.inputs.columns())
    next = std::copy_n(&padded[first], std::ranges::max(row.lengths), next);
  std::ranges::copy(padded.subspan(by_token), next);
}

}  // namespace lockstep
