#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/tokens/sequence_dataset.h>
#include <lockstep/data/datasets/tokens/token_rows.h>

namespace lockstep {

/// A decoder's view of one file: each position predicts the next token. Not for several threads at once.
class SequenceFile {
 public:
  /// Hold the lock on HDF5 meanwhile.
  SequenceFile(hid_t file, std::string path, const SequenceSource& source, OpenFiles& files);

  /// For a stream of `tokens` that is known to be like `model`. It is opened when it is first read.
  SequenceFile(std::string path, int64_t tokens, const SequenceFile& model, const SequenceSource& source,
               OpenFiles& files);

  /// Its tokens, if it is a stream that is read without HDF5, as `other` is, and records the same. Else 0.
  int64_t tokens_if_like(const SequenceFile& other) const;

  const std::string& path() const { return path_; }
  std::span<const TokenRows> rows() const { return {rows_.get(), 1}; }
  TokenRows::Form form() const { return rows_->form(); }
  const TokenAttributes& attributes() const { return rows_->attributes(); }
  bool is_dense() const { return form() != TokenRows::Form::varying_rows && !has_target_datasets(); }

  /// The sequence length that its rows ask for. Fails if only the config can tell.
  int64_t own_seq_len() const;

  /// Settles the sequence length, which all below need, and refuses one that is known not to fit the rows.
  void cut(int64_t seq_len);

  int64_t samples() const { return late_ ? (late_->tokens - cut_.overlap) / cut_.seq_len : rows_->rows(); }
  FileReads reads() const { return rows_->reads(rows_->sample_length()); }
  std::string why_empty() const;

  /// Refuses targets that the first samples show to be shifted when they should not be, or the reverse.
  void check_shift_of_targets() const;

  /// `targets[t]` is what position t predicts, or kNoTarget. `values` is scratch space.
  void read(int64_t sample, std::vector<int64_t>& values, std::span<int32_t> inputs,
            std::span<int32_t> targets) const;

  /// The tokens of a sample that the model reads before its padding, or 1 if there is none.
  int64_t length_of(int64_t sample, std::vector<int64_t>& values) const;

  /// Whether a row has targets, but only in the end that truncation drops.
  bool loses_all_targets(int64_t sample) const;

 private:
  bool has_target_datasets() const { return rows_->labels() != nullptr || rows_->mask() != nullptr; }
  void open_late() const;

  std::string path_;
  struct Late {
    int64_t tokens;
    std::function<std::shared_ptr<TokenRows>()> open;
  };
  std::optional<Late> late_;
  std::shared_ptr<TokenRows> rows_;         // for one that is opened late, those of the file that it is like
  mutable std::shared_ptr<TokenRows> own_;  // and its own, once it is
  bool checks_shift_;
  TokenRows::Cut cut_;  // Position t predicts element t + `overlap` of the labels, or else of the tokens.
};

}  // namespace lockstep
