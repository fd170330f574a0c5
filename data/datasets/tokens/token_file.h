#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/data_source.h>
#include <lockstep/data/datasets/tokens/token_attributes.h>
#include <lockstep/data/hdf5/array.h>

namespace lockstep {

/// The samples of one HDF5 file: its tokens, with their targets and mask. Not for several threads at once.
class TokenFile {
 public:
  enum class Form { stream, equal_rows, varying_rows };

  /// Checks the file against `source`, which must outlive it. It has no samples until they are cut.
  TokenFile(std::string path, const DataSource& source, OpenFiles& files);

  const std::string& path() const { return path_; }
  const TokenAttributes& attributes() const { return attributes_; }
  const Hdf5Array& tokens() const { return *tokens_; }
  std::vector<Hdf5Array*> arrays() const;
  Form form() const;
  bool is_dense() const { return form() != Form::varying_rows && !labels_ && !mask_; }

  /// The sequence length that its rows ask for. Fails if only the config can tell.
  int64_t own_seq_len() const;

  /// Settles the sequence length, and refuses one that is known not to fit the rows.
  void cut_samples(int64_t seq_len);

  int64_t samples() const { return samples_; }

  /// The most tokens in a sample: those that the model reads, and one more unless the targets are shifted.
  int64_t sample_length() const { return seq_len_ + lookahead_; }

  /// Refuses targets that the first samples show to be shifted when they should not be, or the reverse.
  void check_shift_of_targets();

  /// As TokenDataset::read. `values` is scratch space.
  void read(int64_t sample, std::vector<int64_t>& values, std::span<int32_t> inputs,
            std::span<int32_t> targets);

  /// The tokens of a sample that the model reads before its padding, or 1 if there is none.
  int64_t length_of(int64_t sample, std::vector<int64_t>& values) const;

  /// Whether a row has targets, but only in the end that truncation drops.
  bool loses_all_targets(int64_t sample) const;

 private:
  void check_shapes() const;
  [[noreturn]] void fail_too_long(int64_t length, const std::string& row) const;

  bool in_vocabulary(int64_t value) const { return value >= 0 && value < source_.vocabulary; }
  std::string where(const Hdf5Array& array, int64_t sample, int64_t index) const;
  void fetch(Hdf5Array& array, int64_t sample, std::vector<int64_t>& values) const;
  void fetch_beside_tokens(Hdf5Array& array, int64_t sample, std::vector<int64_t>& values) const;
  void apply_mask(int64_t sample, std::span<const int64_t> mask, std::span<int32_t> targets) const;
  void apply_labels(int64_t sample, std::span<const int64_t> labels, std::span<int32_t> targets) const;

  std::string path_;
  const DataSource& source_;
  TokenAttributes attributes_;
  std::unique_ptr<Hdf5Array> tokens_;
  std::unique_ptr<Hdf5Array> labels_;  // Optional, as is the mask.
  std::unique_ptr<Hdf5Array> mask_;
  int64_t lookahead_;  // Position t predicts element t + `lookahead_` of the labels, or else of the tokens.
  int64_t seq_len_ = 0;
  int64_t samples_ = 0;
  int64_t stride_ = 0;  // Elements from the start of one sample to the next.
};

}  // namespace lockstep
