#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/data_source.h>
#include <lockstep/data/datasets/file_sequence.h>
#include <lockstep/data/mixture_order.h>

namespace lockstep {

class TokenFile;
struct OpenFiles;

/// The samples of a list of HDF5 files, or of a mixture of such lists, numbered through all of them. It keeps
/// a bounded number of files open and none of them in memory. Several threads may read at once.
class TokenDataset final : public Dataset {
 public:
  /// Checks every file, apart from the values in it: those are checked as they are read.
  explicit TokenDataset(const DataSource& source);

  /// A mixture. Its sources have names, and the same `seq_len` and `vocabulary`.
  explicit TokenDataset(std::vector<DataSource> sources);
  ~TokenDataset() override;

  /// How many tokens the model reads.
  int64_t seq_len() const { return seq_len_; }

  /// `targets[t]` is what position t predicts, or kNoTarget.
  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> draw) const override;

  bool is_dense() const override;
  void measure(int64_t sample, RowEnd end, std::span<int32_t> lengths) const override;

  SampleFormat format() const override { return {{DType::i32, {seq_len_}}, {DType::i32, {seq_len_}}}; }
  const std::vector<MixedSource>& sources() const override { return sources_; }
  std::string description() const override;
  void warn_if_slow_to_shuffle() const override;
  std::optional<std::string> mixture() const override;
  std::optional<std::string> tokenizer() const override;
  std::optional<int32_t> end_of_text() const override;
  std::set<int32_t> ends_of_turns() const override;
  bool is_one_document(int64_t sample) const override;
  void check_truncation() const override;
  const std::string& first_file() const override;

 private:
  using Files = std::vector<std::unique_ptr<TokenFile>>;

  void add_source(const DataSource& source, int64_t share, Files files);
  const TokenFile& first_with_tokenizer() const;

  std::vector<DataSource> given_;
  std::unique_ptr<OpenFiles> open_files_;
  FileSequence<TokenFile> files_;  // Only those that hold a sample.
  std::vector<MixedSource> sources_;
  int64_t seq_len_ = 0;
  std::string shuffle_warning_;

  mutable std::mutex mutex_;
  mutable std::vector<int64_t> values_;
  mutable std::once_flag warned_;
};

}  // namespace lockstep
