#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/labels.h>
#include <lockstep/data/datasets/tokens/text_dataset.h>
#include <lockstep/data/datasets/tokens/token_rows.h>

namespace lockstep {

/// An encoder's view of one file: a sample is a text or two, and a label. Not for several threads at once.
class TextFile {
 public:
  /// Finds the datasets that `source` and their defaults name. Hold the lock on HDF5 meanwhile.
  TextFile(hid_t file, std::string path, const TextSource& source, const DataNeeds& needs, OpenFiles& files);

  const std::string& path() const { return path_; }
  std::span<const TokenRows> rows() const { return texts_; }
  bool is_stream() const { return texts_.front().form() == TokenRows::Form::stream; }

  /// Settles the length of a text, which all below need, and refuses rows that are known to be longer.
  void cut(int64_t length, bool truncate);

  int64_t samples() const { return texts_.front().rows(); }
  FileReads reads() const;
  std::string why_empty() const;

  /// Refuses labels that the first samples show to be a copy of the tokens.
  void check_labels_are_hidden() const;

  /// Refuses rows that look padded, where neither a mask nor the options say where they end.
  void check_padding(const TextOptions& options, std::optional<int64_t> padding_token) const;

  /// Overwrites what the file holds for a sample, and leaves the padding. Returns the first text's length.
  /// A text that ends in one of the sorted `special` tokens keeps it when it is truncated.
  int64_t read(int64_t sample, std::span<const int32_t> special, std::span<int32_t> tokens,
               std::span<int32_t> types, std::span<int32_t> targets);

 private:
  int64_t read_text(const TokenRows& rows, int64_t sample, std::span<const int32_t> special,
                    std::span<int32_t> tokens, std::span<int32_t> types, std::span<int32_t> labels) const;

  std::string path_;
  int64_t token_types_;
  std::vector<TokenRows> texts_;
  std::optional<Labels> labels_;
};

}  // namespace lockstep
