#pragma once

#include <array>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include <lockstep/data/dataset.h>

namespace lockstep {

/// Global batch k (from 0) is the `batch_size` positions of the sample order from `start + k * batch_size`.
struct LoaderOptions {
  uint64_t seed = 0;
  bool shuffle = true;
  bool augments = false;   ///< Whether each sample is read with a Draw.
  int64_t batch_size = 1;  ///< Samples in a global batch.
  int64_t first_row = 0;   ///< Where this rank's slice of each global batch starts.
  int64_t rows = 1;        ///< Samples in that slice. It can be 0.
  int64_t capacity = 1;    ///< Rows in a delivered batch, at least `rows`. The rest are padding.
  int64_t start = 0;       ///< The position of the first global batch.
  int64_t end = std::numeric_limits<int64_t>::max();  ///< Positions from here on are padding.
};

/// One rank's part of a global batch. Samples come first; padding rows are all 0, but for int32 targets,
/// which are kNoTarget.
struct HostBatch {
  std::span<const int32_t> inputs;   ///< [capacity, input words]
  std::span<const int32_t> targets;  ///< [capacity, target words]
  int64_t samples = 0;               ///< The rows that are not padding.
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
    std::vector<int32_t> inputs;
    std::vector<int32_t> targets;
    HostBatch batch;
  };

  void prefetch(const std::stop_token& stop);
  void fill(Slot& slot, int64_t index, const std::stop_token& stop) const;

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
