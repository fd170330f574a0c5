#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

/// Consecutive rows of a rank's share that go through the model together.
struct Pass {
  int size = 0;  ///< Which of the sizes that passes come in.
  int64_t first = 0;
  int64_t rows = 0;
};

/// One replica's part of a global batch.
struct BatchShare {
  std::vector<int64_t> places;  ///< Of its samples in the global batch, pass by pass.
  std::vector<Pass> passes;
  int64_t tokens = 0;           ///< Of all replicas, without padding.
  int64_t computed_tokens = 0;  ///< The same with it.
};

/// Global batch k (from 0) is the `batch_size` positions of the sample order from `start + k * batch_size`.
struct LoaderOptions {
  uint64_t seed = 0;
  bool shuffle = true;
  bool augments = false;                              ///< Whether each sample is read with a Draw.
  int64_t batch_size = 1;                             ///< Samples in a global batch.
  int64_t start = 0;                                  ///< The position of the first global batch.
  int64_t end = std::numeric_limits<int64_t>::max();  ///< No position from here on is read.
  OrderOrigin origin;
  std::optional<RowEnd> measures;  ///< If present, all samples of a global batch are measured.
  bool trims = false;              ///< Whether a row is then only as wide as its longest text.

  /// Chooses from so many samples, whose lengths are [samples, texts] or empty. By default it takes all.
  std::function<BatchShare(int64_t samples, std::span<const int32_t> lengths)> share_out;
};

/// A sample as SampleFormat describes it, but that a trimmed one has a smaller width.
struct HostRow {
  std::span<const int32_t> inputs;
  std::span<const int32_t> targets;
  std::span<const int32_t> lengths;  ///< Of its texts, if they were measured.
  bool is_one_document = false;
  int32_t source = 0;  ///< Among the data set's.
};

struct HostBatch {
  BatchShare share;
  std::vector<HostRow> rows;  ///< One for each of its places.
};

/// Reads batches on a background thread, a few ahead, into buffers that it reuses.
class Loader {
 public:
  /// `dataset` must outlive the loader.
  Loader(const Dataset& dataset, const LoaderOptions& options);

  /// The next batch, valid until the next call. If one of its samples could not be read, this call and all
  /// later ones throw that error.
  const HostBatch& next();

 private:
  struct Slot {
    std::vector<int32_t> lengths;
    std::vector<int32_t> words;   // of all rows
    std::vector<int32_t> padded;  // one row before it is trimmed
    HostBatch batch;
  };

  void prefetch(const std::stop_token& stop);
  void fill(Slot& slot, int64_t index, const std::stop_token& stop) const;
  void make_room(Slot& slot) const;
  void read_rows(Slot& slot, int64_t first, const std::stop_token& stop) const;
  void read_row(Slot& slot, HostRow& row, int64_t position) const;

  static constexpr int64_t kSlots = 4;

  const Dataset& dataset_;
  SampleFormat format_;
  LoaderOptions options_;
  MixtureOrder order_;
  std::array<Slot, kSlots> slots_;  // Batch k is in slot k % kSlots.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  int64_t filled_ = 0;
  int64_t delivered_ = 0;
  std::exception_ptr error_;  // Why batch `filled_` will never come.
  std::jthread thread_;       // Last, so that it ends before the rest is destroyed.
};

}  // namespace lockstep
