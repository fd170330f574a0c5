#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/datasets/tokens/token_attributes.h>
#include <lockstep/data/hdf5/array.h>

namespace lockstep {

/// How stored rows become an encoder's texts.
struct TextRules {
  DataNeeds needs;
  int64_t length = 0;
  bool truncate = false;
  std::vector<int32_t> special_tokens;  ///< Sorted. A text that ends in one keeps it when it is truncated.
};

/// The datasets of one text a sample. All but the first are shaped like it.
struct TextDatasets {
  std::string tokens;
  std::optional<std::string> mask;
  std::optional<std::string> types;
  std::optional<std::string> labels;
};

/// One file's texts, with what it holds for each of their tokens. Not for several threads at once.
class TextRows {
 public:
  /// Inspects datasets of `file`, which is open at `path`: hold the lock on HDF5 meanwhile. `rules` must
  /// outlive it, and need a length only later.
  TextRows(hid_t file, const std::string& path, const TextDatasets& names, const TextRules& rules,
           OpenFiles& files);

  const TokenAttributes& attributes() const { return attributes_; }
  const Hdf5Array& tokens() const { return *tokens_; }
  std::vector<Hdf5Array*> arrays() const;
  bool has_types() const { return types_ != nullptr; }
  bool is_stream() const { return !is_varying() && tokens_->layout().shape.size() == 1; }
  int64_t samples() const { return tokens_->layout().shape[0] / (is_stream() ? rules_.length : 1); }

  /// Elements from the start of one sample to the next. A varying row is one element.
  int64_t stride() const;

  /// The length that its rows ask for. Fails if only the config can tell.
  int64_t own_length() const;

  /// Refuses rows that are known to be too long for the rules.
  void check_length() const;

  /// Refuses labels that the first samples show to be a copy of the tokens.
  void check_labels_are_hidden();

  /// The token with which the rows look padded, if no mask says where they end.
  std::optional<int64_t> unmasked_padding();

  /// Fills the start of `tokens`, and of the others if it has their datasets. Returns the text's length.
  int64_t read(int64_t sample, std::span<int32_t> tokens, std::span<int32_t> types,
               std::span<int32_t> labels);

 private:
  bool is_varying() const { return tokens_->layout().varying_rows; }
  void check_shapes() const;
  [[noreturn]] void fail_too_long(int64_t length, const std::string& row) const;

  std::string where(const Hdf5Array& array, int64_t sample, int64_t index) const;
  std::vector<int64_t> fetch(Hdf5Array& array, int64_t sample) const;
  std::vector<int64_t> fetch_beside_tokens(Hdf5Array& array, int64_t sample, size_t tokens) const;
  int64_t length_under_mask(int64_t sample, std::span<const int64_t> mask) const;

  const TextRules& rules_;
  TokenAttributes attributes_;
  std::unique_ptr<Hdf5Array> tokens_;
  std::unique_ptr<Hdf5Array> mask_;  // Optional, as are the two below.
  std::unique_ptr<Hdf5Array> types_;
  std::unique_ptr<Hdf5Array> labels_;
};

}  // namespace lockstep
