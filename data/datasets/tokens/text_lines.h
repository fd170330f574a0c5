#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/tokenizer/tokenizer.h>

namespace lockstep {

/// Every line of a UTF-8 text file as an encoder's input, held in memory. Empty lines count too.
class TextLines {
 public:
  /// A file with more is refused.
  static constexpr int64_t kMaxLines = int64_t{1} << 24;
  static constexpr int64_t kMaxTokens = int64_t{1} << 28;

  /// Some of the lines. It may outlive this object.
  struct Group {
    std::shared_ptr<Dataset> texts;  ///< Its inputs are `text` and its targets `none`.
    std::vector<int64_t> lines;      ///< The line of each sample, counted from 0, in rising order.
  };

  /// A line keeps at most `max_length` tokens, special ones included, as with transformers' truncation=True.
  /// Ids must be below `vocabulary`. A line for which there is no token at all is read as token 0.
  /// `prompt` goes before each line.
  TextLines(const std::filesystem::path& file, Tokenizer& tokenizer, int64_t max_length, int64_t vocabulary,
            const std::string& prompt = "");

  int64_t size() const { return std::ssize(store_->starts) - 1; }

  /// How many lines lost tokens.
  int64_t truncated() const { return truncated_; }

  Group all() const;

  /// For a model that needs padding: those of up to 16 tokens, of 17 to 32, of 33 to 64 and so on, each as
  /// long as its longest text. None is empty.
  std::vector<Group> groups() const;

 private:
  class Texts;
  struct Store {
    std::span<const int32_t> line(int64_t index) const {
      return std::span(ids).subspan(starts[index], starts[index + 1] - starts[index]);
    }

    std::string file;
    std::vector<int32_t> ids;
    std::vector<int64_t> starts{0};  // of each line in `ids`, and the end of the last
  };

  void add(EncodedText text, int64_t vocabulary);

  std::shared_ptr<Store> store_ = std::make_shared<Store>();
  int64_t truncated_ = 0;
};

}  // namespace lockstep
