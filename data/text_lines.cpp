#include <algorithm>
#include <bit>
#include <utility>

#include <lockstep/core/activity.h>
#include <lockstep/core/error.h>
#include <lockstep/data/line_reader.h>
#include <lockstep/data/text_lines.h>

namespace lockstep {
namespace {

constexpr size_t kShortestLineClass = 16;

}  // namespace

class TextLines::Texts final : public Dataset {
 public:
  explicit Texts(std::string file) : file_(std::move(file)) {}

  void add(int64_t line, const std::vector<int32_t>& ids) {
    lines_.push_back(line);
    ids_.insert(ids_.end(), ids.begin(), ids.end());
    starts_.push_back(std::ssize(ids_));
    length_ = std::max(length_, std::ssize(ids));
    ++sources_.front().samples;
  }

  const std::vector<int64_t>& lines() const { return lines_; }

  SampleFormat format() const override { return {{DType::i32, {1, length_}}, {DType::i32, {0}}}; }
  const std::vector<MixedSource>& sources() const override { return sources_; }
  const std::string& first_file() const override { return file_; }

  std::string description() const override {
    return fmt::format("{} line{} of up to {} tokens in {}", samples(), samples() == 1 ? "" : "s", length_,
                       file_);
  }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> /*draw*/) const override {
    expect(sample >= 0 && sample < samples(), "the sample is in the data set");
    expect(std::ssize(inputs) == length_ && targets.empty(), "the buffers hold one sample");
    std::ranges::fill(inputs, kNoToken);
    std::copy(ids_.begin() + starts_[sample], ids_.begin() + starts_[sample + 1], inputs.begin());
  }

 private:
  std::string file_;
  std::vector<int64_t> lines_;
  std::vector<int32_t> ids_;
  std::vector<int64_t> starts_{0};  // Of each text in `ids_`, and the end of the last.
  int64_t length_ = 0;
  std::vector<MixedSource> sources_{MixedSource{}};
};

TextLines::TextLines(const std::filesystem::path& file, Tokenizer& tokenizer, int64_t max_length,
                     int64_t vocabulary) {
  tokenizer.check_max_length(max_length, false);
  InputStream input(file);
  LineReader reader(input);
  TextBatch batch;
  const auto flush = [&] {
    for (EncodedText& text : tokenizer.encode_texts(std::exchange(batch, {}), max_length))
      add(std::move(text), input.name(), vocabulary);
    activity::beat();
  };
  for (std::string line; reader.next(line);) {
    batch.add(line);
    if (batch.is_full()) flush();
  }
  flush();
  if (size_ == 0) fail(Category::data, "{} is empty", input.name());
}

void TextLines::add(EncodedText text, const std::string& file, int64_t vocabulary) {
  if (text.ids.empty()) text.ids.push_back(0);
  if (const int32_t largest = std::ranges::max(text.ids); largest >= vocabulary) {
    fail(Category::data,
         "{}, line {}: token {} is outside the vocabulary of {}\nIs the tokenizer that of another model?",
         file, size_ + 1, largest, vocabulary);
  }
  tokens_ += std::ssize(text.ids);
  if (size_ == kMaxLines || tokens_ > kMaxTokens) {
    fail(Category::data,
         "{} has more than {} lines or {} tokens, which would all be held in memory\n"
         "Cut it into parts, as with `split -l {}`.",
         file, kMaxLines, kMaxTokens, size_ / 2);
  }
  std::shared_ptr<Texts>& group = by_length_[std::bit_ceil(std::max(text.ids.size(), kShortestLineClass))];
  if (!group) group = std::make_shared<Texts>(file);
  group->add(size_++, text.ids);
  if (text.is_truncated) ++truncated_;
}

std::vector<TextLines::Group> TextLines::groups() const {
  std::vector<Group> groups;
  groups.reserve(by_length_.size());
  for (const auto& [length, texts] : by_length_) groups.push_back({texts, texts->lines()});
  return groups;
}

}  // namespace lockstep
