#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

class TokenFile;

/// The target of a position that adds nothing to the loss.
inline constexpr int32_t kNoTarget = -100;

/// Where tokens are, and what the model can take.
struct DataSource {
  std::vector<std::string> files;  ///< Paths or globs. Each glob's matches are taken in natural order.
  std::string inputs = "tokens";   ///< The HDF5 dataset of tokens: a 1-D stream, or a sample a row.
  std::string targets;             ///< Optional labels, aligned with the inputs; -100 for no loss.
  std::string mask;                ///< Optional, shaped like the inputs; 0 for a token not to be predicted.
  std::optional<int64_t> seq_len;  ///< Needed for streams. Rows give their width less one.
  int64_t vocabulary = 0;
};

/// The samples of a list of HDF5 files, numbered through all of them. It keeps a bounded number of files
/// open and none of them in memory. Several threads may read at once.
class TokenDataset {
 public:
  /// Checks every file, apart from the values in it: those are checked as they are read.
  explicit TokenDataset(const DataSource& source);
  ~TokenDataset();

  int64_t samples() const { return ends_.back(); }

  /// How many tokens the model reads. A sample has one more.
  int64_t seq_len() const { return seq_len_; }

  /// "15685 samples of 64 tokens in train.h5".
  std::string description() const;

  /// Fills `seq_len()` inputs and targets. `targets[t]` is what position t predicts, or kNoTarget.
  void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const;

  /// Warns, once, if the files are stored in a way that makes reading in random order slow.
  void warn_if_slow_to_shuffle() const;

 private:
  void make_room_for(TokenFile& file) const;

  std::vector<std::unique_ptr<TokenFile>> files_;  // Only those that hold a sample.
  std::vector<int64_t> ends_;                      // The number of samples up to the end of each file.
  int64_t seq_len_ = 0;
  std::string shuffle_warning_;

  mutable std::mutex mutex_;
  mutable std::vector<TokenFile*> open_files_;  // A ring, in which `oldest_` is the next to be closed.
  mutable size_t oldest_ = 0;
  mutable std::vector<int64_t> values_;
  mutable std::once_flag warned_;
};

}  // namespace lockstep
