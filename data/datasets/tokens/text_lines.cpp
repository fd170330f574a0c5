#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <utility>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/error.h>
#include <lockstep/data/datasets/tokens/text_lines.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/tokenizer/long_text.h>

namespace lockstep {
namespace {

constexpr size_t kShortestLineClass = 16;

void check_room_for_lines(const std::string& file, int64_t lines, int64_t tokens) {
  if (lines <= TextLines::kMaxLines && tokens <= TextLines::kMaxTokens) return;
  fail(Category::data,
       "{} has more than {} lines or {} tokens, which would all be held in memory\n"
       "Cut it into parts, as with `split -l {}`.",
       file, TextLines::kMaxLines, TextLines::kMaxTokens, lines / 2);
}

// Reading is a hundred times as fast as encoding, and a word is at least one token.
void check_lines_before_encoding(const std::filesystem::path& file, int64_t max_length) {
  InputStream input(file, [](int64_t /*bytes*/) { activity::beat(); });
  LineReader reader(input);
  int64_t lines = 0;
  int64_t tokens = 0;
  for (std::string line; reader.next(line);) {
    int64_t words = 0;
    for (char last = ' '; const char letter : line)
      words += std::exchange(last, letter) == ' ' && letter != ' ' ? 1 : 0;
    tokens += std::min(words, max_length);
    check_room_for_lines(input.name(), ++lines, tokens);
  }
}

}  // namespace

class TextLines::Texts final : public Dataset {
 public:
  Texts(std::shared_ptr<const Store> store, std::vector<int64_t> lines)
      : store_(std::move(store)), lines_(std::move(lines)), sources_{{.samples = std::ssize(lines_)}} {
    for (const int64_t line : lines_) length_ = std::max(length_, std::ssize(store_->line(line)));
  }

  SampleFormat format() const override { return {{DType::i32, {1, length_}}, {DType::i32, {0}}}; }
  const std::vector<MixedSource>& sources() const override { return sources_; }
  const std::string& first_file() const override { return store_->file; }

  std::string description() const override {
    return fmt::format("{} line{} of up to {} tokens in {}", samples(), samples() == 1 ? "" : "s", length_,
                       store_->file);
  }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> /*draw*/) const override {
    expect(sample >= 0 && sample < samples(), "the sample is in the data set");
    expect(std::ssize(inputs) == length_ && targets.empty(), "the buffers hold one sample");
    std::ranges::fill(inputs, kNoToken);
    std::ranges::copy(store_->line(lines_[sample]), inputs.begin());
  }

  void measure(int64_t sample, RowEnd /*end*/, std::span<int32_t> lengths) const override {
    lengths[0] = narrow<int32_t>(store_->line(lines_[sample]).size());
  }

 private:
  std::shared_ptr<const Store> store_;
  std::vector<int64_t> lines_;
  std::vector<MixedSource> sources_;
  int64_t length_ = 0;
};

TextLines::TextLines(const std::filesystem::path& file, Tokenizer& tokenizer, int64_t max_length,
                     int64_t vocabulary, const std::string& prompt) {
  tokenizer.check_max_length(max_length, false);
  check_lines_before_encoding(file, max_length);
  InputStream input(file);
  store_->file = input.name();
  LineReader reader(input);
  TextBatch batch;
  const auto flush = [&] {
    for (EncodedText& text : encode_truncated(std::exchange(batch, {}), max_length, tokenizer))
      add(std::move(text), vocabulary);
    activity::beat();
  };
  for (std::string line; reader.next(line);) {
    batch.add(prompt + line);
    if (batch.is_full()) flush();
  }
  flush();
  if (size() == 0) fail(Category::data, "{} is empty", input.name());
}

void TextLines::add(EncodedText text, int64_t vocabulary) {
  const std::string& file = store_->file;
  if (text.ids.empty()) text.ids.push_back(0);
  if (const int32_t largest = std::ranges::max(text.ids); largest >= vocabulary) {
    fail(Category::data,
         "{}, line {}: token {} is outside the vocabulary of {}\nIs the tokenizer that of another model?",
         file, size() + 1, largest, vocabulary);
  }
  check_room_for_lines(file, size() + 1, std::ssize(store_->ids) + std::ssize(text.ids));
  store_->ids.insert(store_->ids.end(), text.ids.begin(), text.ids.end());
  store_->starts.push_back(std::ssize(store_->ids));
  if (text.is_truncated) ++truncated_;
}

TextLines::Group TextLines::all() const {
  std::vector<int64_t> lines(size());
  std::iota(lines.begin(), lines.end(), 0);
  return {std::make_shared<Texts>(store_, lines), lines};
}

std::vector<TextLines::Group> TextLines::groups() const {
  std::map<size_t, std::vector<int64_t>> by_length;
  for (int64_t line = 0; line < size(); ++line)
    by_length[std::bit_ceil(std::max(store_->line(line).size(), kShortestLineClass))].push_back(line);
  std::vector<Group> groups;
  groups.reserve(by_length.size());
  for (const auto& [length, lines] : by_length)
    groups.push_back({std::make_shared<Texts>(store_, lines), lines});
  return groups;
}

}  // namespace lockstep
