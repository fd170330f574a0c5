#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/data_source.h>
#include <lockstep/data/mixture_order.h>

namespace lockstep {

class TokenFile;
struct OpenFiles;

/// The samples of a list of HDF5 files, or of a mixture of such lists, numbered through all of them. It keeps
/// a bounded number of files open and none of them in memory. Several threads may read at once.
class TokenDataset {
 public:
  /// Checks every file, apart from the values in it: those are checked as they are read.
  explicit TokenDataset(const DataSource& source);

  /// A mixture. Its sources have names, and the same `seq_len` and `vocabulary`.
  explicit TokenDataset(std::vector<DataSource> sources);
  ~TokenDataset();

  int64_t samples() const { return ends_.back(); }

  /// How many tokens the model reads.
  int64_t seq_len() const { return seq_len_; }

  /// One without a name, unless this is a mixture.
  const std::vector<MixedSource>& sources() const { return sources_; }

  /// The tokenizer that the files record. Files that record different ones are refused.
  std::optional<std::string> tokenizer() const;

  /// The token that ends a document, if all files that record one agree.
  std::optional<int32_t> end_of_text() const;

  /// The first file that records a tokenizer, or else the first of all.
  const std::string& first_file() const;

  /// "15685 samples of 64 tokens in train.h5".
  std::string description() const;

  /// "chat (30 samples) at 1/4, web (9000 samples) at 3/4". Checkpoints compare this text.
  std::optional<std::string> mixture() const;

  /// Fills `seq_len()` inputs and targets. `targets[t]` is what position t predicts, or kNoTarget.
  void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const;

  /// Warns, once, if the files are stored in a way that makes reading in random order slow.
  void warn_if_slow_to_shuffle() const;

 private:
  using Files = std::vector<std::unique_ptr<TokenFile>>;

  void add_source(const DataSource& source, int64_t share, Files files);
  const TokenFile& first_with_tokenizer() const;

  std::vector<DataSource> given_;
  std::unique_ptr<OpenFiles> open_files_;
  Files files_;                // Only those that hold a sample.
  std::vector<int64_t> ends_;  // The number of samples up to the end of each file.
  std::vector<MixedSource> sources_;
  int64_t seq_len_ = 0;
  std::string shuffle_warning_;

  mutable std::mutex mutex_;
  mutable std::vector<int64_t> values_;
  mutable std::once_flag warned_;
};

/// Refuses two data sets that record different tokenizers.
void check_same_tokenizer(const TokenDataset& first, const TokenDataset& second);

}  // namespace lockstep
