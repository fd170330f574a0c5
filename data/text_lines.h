#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <vector>

#include <lockstep/data/dataset.h>
#include <lockstep/data/tokenizer.h>

namespace lockstep {

/// Every line of a UTF-8 text file as an encoder's input, held in memory. Empty lines count too.
class TextLines {
 public:
  /// A file with more is refused.
  static constexpr int64_t kMaxLines = int64_t{1} << 24;
  static constexpr int64_t kMaxTokens = int64_t{1} << 28;

  /// Lines of about one length, so that short ones are not padded to the longest of all.
  struct Group {
    std::shared_ptr<Dataset> texts;  ///< Its inputs are `text` and its targets `none`.
    std::vector<int64_t> lines;      ///< The line of each sample, counted from 0, in rising order.
  };

  /// A line keeps at most `max_length` tokens, special ones included, as with transformers' truncation=True.
  /// Ids must be below `vocabulary`. A line for which there is no token at all is read as token 0.
  TextLines(const std::filesystem::path& file, Tokenizer& tokenizer, int64_t max_length, int64_t vocabulary);

  int64_t size() const { return size_; }

  /// How many lines lost tokens.
  int64_t truncated() const { return truncated_; }

  /// Those of up to 16 tokens, of 17 to 32, of 33 to 64 and so on, each as long as its longest text. None is
  /// empty, and they may outlive this object.
  std::vector<Group> groups() const;

 private:
  class Texts;

  void add(EncodedText text, const std::string& file, int64_t vocabulary);

  std::map<uint64_t, std::shared_ptr<Texts>> by_length_;
  int64_t size_ = 0;
  int64_t tokens_ = 0;
  int64_t truncated_ = 0;
};

}  // namespace lockstep
