#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/hdf5/array.h>
#include <lockstep/data/hdf5/read_plan.h>

namespace lockstep {

/// The rows of one HDF5 dataset of tokens, and of the datasets that hold a value for each token. Only this
/// class knows how rows are stored; what they mean is left to a view. Not for several threads at once.
class TokenRows {
 public:
  enum class Form { stream, equal_rows, varying_rows };

  /// The datasets to open. All are shaped like the tokens.
  struct Names {
    std::string tokens;
    std::optional<std::string> labels;
    std::optional<std::string> mask;
    std::optional<std::string> types;
    bool prepared_mask = false;  ///< Whether, without `mask`, the one that `prepare` recorded is opened.
  };

  /// How rows become samples. A sample holds up to `seq_len + overlap` tokens, and in a stream the samples
  /// start `seq_len` apart.
  struct Cut {
    int64_t seq_len = 0;
    int64_t overlap = 0;
    bool truncate = false;  ///< Whether a longer row is allowed. The view drops what does not fit.
  };

  static constexpr int64_t kWholeRow = std::numeric_limits<int64_t>::max();

  /// Checks datasets of `file`, which is open at `path`: hold the lock on HDF5 meanwhile.
  TokenRows(hid_t file, const std::string& path, const Names& names, int64_t vocabulary, OpenFiles& files);

  Form form() const { return form_; }
  const TokenAttributes& attributes() const { return attributes_; }

  Hdf5Array& tokens() const { return *tokens_; }
  Hdf5Array* labels() const { return labels_.get(); }  ///< Null if not opened, as are the two below.
  Hdf5Array* mask() const { return mask_.get(); }
  Hdf5Array* types() const { return types_.get(); }

  /// "shape [3] of varying rows"
  std::string describe_shape() const;

  /// The tokens of the longest row. If the file does not tell, this asks for data.seq_len.
  int64_t longest_row() const;

  /// A stream has no rows until it is cut.
  void cut(const Cut& cut);
  int64_t rows() const { return rows_; }
  int64_t sample_length() const { return cut_.seq_len + cut_.overlap; }

  /// What reading a row takes from each dataset, for plan_reads.
  FileReads reads(int64_t most = kWholeRow) const;

  /// Reads a row of one of the datasets. A varying row comes whole, and others have up to `most` elements.
  void read(Hdf5Array& array, int64_t row, std::vector<int64_t>& values, int64_t most = kWholeRow) const;

  /// Reads what lies beside the `tokens` that `read` gave, and refuses a row of another length.
  void read_beside(Hdf5Array& array, int64_t row, std::vector<int64_t>& values, int64_t tokens) const;

  /// "train.h5, dataset /tokens, row 3, column 7"
  std::string where(const Hdf5Array& array, int64_t row, int64_t index) const;

  /// Without truncation, these refuse rows that a sample cannot hold: by what the file tells, or once read.
  void check_longest_row() const;
  void check_length(int64_t row, int64_t length) const {
    if (length > sample_length() && !cut_.truncate) fail_too_long(length, fmt::format("row {}", row));
  }

  /// `if_negative` is a view's own advice for a token below 0.
  int32_t checked_token(int64_t token, int64_t row, int64_t index, const char* if_negative = nullptr) const {
    if (token < 0 || token >= vocabulary_) fail_token(token, row, index, if_negative);
    return static_cast<int32_t>(token);
  }

  int32_t checked_label(int64_t label, int64_t row, int64_t index) const {
    if (label != kNoTarget && (label < 0 || label >= vocabulary_)) fail_label(label, row, index);
    return static_cast<int32_t>(label);
  }

  /// Whether the first rows have many labels, and each is the token `offset` places on. `counts` is given a
  /// row's tokens, its mask and an index, and may leave that label out.
  using LabelFilter = bool (*)(std::span<const int64_t> tokens, std::span<const int64_t> mask, size_t index);
  bool labels_copy_tokens(int64_t offset, int64_t most = kWholeRow, LabelFilter counts = nullptr) const;

 private:
  std::vector<Hdf5Array*> arrays() const;
  void check_shapes() const;
  void check_vocabulary() const;
  [[noreturn]] void fail_too_long(int64_t length, const std::string& row) const;
  [[noreturn]] void fail_token(int64_t token, int64_t row, int64_t index, const char* if_negative) const;
  [[noreturn]] void fail_label(int64_t label, int64_t row, int64_t index) const;

  int64_t vocabulary_;
  std::unique_ptr<Hdf5Array> tokens_;
  TokenAttributes attributes_;
  std::unique_ptr<Hdf5Array> labels_;
  std::unique_ptr<Hdf5Array> mask_;
  std::unique_ptr<Hdf5Array> types_;

  Form form_ = Form::stream;
  Cut cut_;
  int64_t rows_ = 0;
  int64_t width_ = 0;   // Of a row, unless they vary.
  int64_t stride_ = 0;  // Elements from the start of one such row to the next.
};

/// The token with which some evenly spaced rows of a 2-D dataset look padded. `known` is one that no text
/// ends in.
std::optional<int64_t> apparent_padding(Hdf5Array& tokens, std::optional<int64_t> known);

}  // namespace lockstep
