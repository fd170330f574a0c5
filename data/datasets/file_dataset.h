#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/open_files.h>

namespace lockstep {

/// "1 sample", "15685 samples".
inline std::string count_of_samples(int64_t samples) {
  return fmt::format("{} sample{}", samples, samples == 1 ? "" : "s");
}

/// Files strung together, with their samples numbered through all of them. It keeps a bounded number of them
/// open. A File has `path()` and `samples()`.
template <class File>
class FileDataset : public Dataset {
 public:
  using Files = std::vector<std::unique_ptr<File>>;

  const std::vector<MixedSource>& sources() const final { return sources_; }
  const std::string& first_file() const override { return files_.front()->path(); }

  void warn_if_slow_to_shuffle() const final {
    if (!shuffle_warning_.empty()) std::call_once(warned_, warn, shuffle_warning_);
  }

  /// Only those that hold a sample.
  const Files& files() const { return files_; }

  /// The file that holds a sample, and the sample's number there.
  std::pair<File&, int64_t> locate(int64_t sample) const {
    expect(sample >= 0 && sample < ends_.back(), "the sample is in the data set");
    const auto last = std::ranges::upper_bound(ends_, sample);
    File& file = *files_[last - ends_.begin()];
    return {file, sample - (*last - file.samples())};
  }

 protected:
  static std::vector<std::string> paths_of(const std::vector<std::string>& patterns) {
    if (patterns.empty()) fail(Category::config, "a data set needs at least one file");
    return expand_patterns(patterns);
  }

  /// Appends the only source, or one of a mixture. Each of the files has a sample.
  void add_source(Files files, const std::string& name = "", int64_t share = 1) {
    MixedSource source{.name = name, .first = ends_.empty() ? 0 : ends_.back(), .share = share};
    for (auto& file : files) {
      source.samples += file->samples();
      ends_.push_back(source.first + source.samples);
      files_.push_back(std::move(file));
    }
    sources_.push_back(std::move(source));
  }

  /// "train.h5" or "12 files".
  std::string describe_files() const {
    return files_.size() == 1 ? files_.front()->path() : fmt::format("{} files", files_.size());
  }

  /// Files share their descriptors and buffers, so hold this while reading one.
  [[nodiscard]] std::unique_lock<std::mutex> lock_files() const { return std::unique_lock(mutex_); }

  OpenFiles& open_files() { return open_files_; }
  void set_shuffle_warning(std::string warning) { shuffle_warning_ = std::move(warning); }

 private:
  OpenFiles open_files_;
  Files files_;
  std::vector<int64_t> ends_;  // The number of samples up to the end of each file.
  std::vector<MixedSource> sources_;
  std::string shuffle_warning_;

  mutable std::mutex mutex_;
  mutable std::once_flag warned_;
};

}  // namespace lockstep
