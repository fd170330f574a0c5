#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/core/base/error.h>

namespace lockstep {

/// "1 sample", "15685 samples".
inline std::string count_of_samples(int64_t samples) {
  return fmt::format("{} sample{}", samples, samples == 1 ? "" : "s");
}

/// Files whose samples are numbered through all of them. A File has `path()` and `samples()`.
template <class File>
class FileSequence {
 public:
  void add(std::unique_ptr<File> file) {
    ends_.push_back(samples() + file->samples());
    files_.push_back(std::move(file));
  }

  int64_t samples() const { return ends_.empty() ? 0 : ends_.back(); }

  /// The file that holds a sample, and the sample's number there.
  std::pair<File&, int64_t> locate(int64_t sample) const {
    expect(sample >= 0 && sample < samples(), "the sample is in the data set");
    const auto last = std::ranges::upper_bound(ends_, sample);
    File& file = *files_[last - ends_.begin()];
    return {file, sample - (*last - file.samples())};
  }

  /// "train.h5" or "12 files".
  std::string description() const {
    return files_.size() == 1 ? front().path() : fmt::format("{} files", files_.size());
  }

  File& front() const { return *files_.front(); }
  auto begin() const { return files_.begin(); }
  auto end() const { return files_.end(); }

 private:
  std::vector<std::unique_ptr<File>> files_;
  std::vector<int64_t> ends_;  // The number of samples up to the end of each file.
};

}  // namespace lockstep
