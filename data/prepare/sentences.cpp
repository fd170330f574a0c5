#include <algorithm>
#include <array>
#include <utility>

#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/background.h>
#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/prepare/labels.h>
#include <lockstep/data/readers/sentence_reader.h>
#include <lockstep/data/tokenizer/long_text.h>

namespace lockstep {
namespace {

/// Turns one text of each sample into rows of tokens, for each output.
class SentenceRows {
 public:
  SentenceRows(const PrepareJob& job, Tokenizer& tokenizer, std::optional<int64_t> max_length,
               bool has_two_segments)
      : job_(job),
        tokenizer_(tokenizer),
        max_length_(max_length),
        has_two_segments_(has_two_segments),
        type_(token_type_for(tokenizer.vocabulary())),
        tokens_(job.spools()),
        types_(job.spools()),
        lengths_(job.spools()) {
    if (max_length) tokenizer.check_max_length(*max_length, has_two_segments);
  }

  void add(const std::string& text, const std::string& second, std::string place) {
    has_two_segments_ ? batch_.add(text, second) : batch_.add(text);
    places_.push_back(std::move(place));
    if (batch_.is_full()) start_batch();
  }

  void flush() {
    start_batch();
    background_.finish();
  }

  int64_t rows(size_t output) const { return totals_[output].rows; }

  /// Returns its summary.
  std::string write(size_t output, const char* name, PreparedFile& file, const TokenizerFiles& files) const {
    const Totals& totals = totals_[output];
    if (has_two_segments_) {
      file.add_rows(kTokenTypesDataset, {ElementType::Kind::unsigned_integer, 1}, lengths_[output],
                    types_[output]);
    }
    file.add_rows(name, type_, lengths_[output], tokens_[output]);
    file.set_tokenizer(files, tokenizer_);
    file.set(kContentAttribute, kSentencesContent);
    file.set(kLongestRowAttribute, totals.longest);
    return fmt::format("up to {} tokens{}", totals.longest,
                       totals.truncated > 0 ? fmt::format(" ({} truncated)", totals.truncated) : "");
  }

 private:
  struct Totals {
    int64_t rows = 0;
    int64_t truncated = 0;
    int64_t longest = 0;
  };

  void start_batch() {
    background_.start(
        [this, batch = std::exchange(batch_, {})]() mutable {
          return encode_truncated(std::move(batch), max_length_, tokenizer_);
        },
        [this, places = std::exchange(places_, {})](const std::vector<EncodedText>& texts) {
          for (size_t index = 0; index < texts.size(); ++index) store(texts[index], places[index]);
        });
  }

  void store(const EncodedText& text, const std::string& place) {
    if (text.ids.empty())
      fail(Category::data, "{}: a text has no token\nFill it in, or drop the sample.", place);
    const size_t output = job_.output_of(totals_[0].rows + totals_[1].rows);
    const int64_t length = std::ssize(text.ids);
    append_tokens(tokens_[output], type_, text.ids);
    if (has_two_segments_) types_[output].append(std::as_bytes(std::span(text.types)));
    lengths_[output].append_value(length);
    Totals& totals = totals_[output];
    totals = {totals.rows + 1, totals.truncated + (text.is_truncated ? 1 : 0),
              std::max(totals.longest, length)};
  }

  const PrepareJob& job_;
  Tokenizer& tokenizer_;
  std::optional<int64_t> max_length_;
  bool has_two_segments_;
  ElementType type_;
  std::vector<Spool> tokens_;
  std::vector<Spool> types_;
  std::vector<Spool> lengths_;
  std::array<Totals, 2> totals_{};
  TextBatch batch_;
  std::vector<std::string> places_;
  BackgroundBatch background_;
};

}  // namespace

Prepared prepare_sentences(const InputPaths& inputs, const std::filesystem::path& output,
                           const PrepareOptions& options, const SentenceOptions& sentences,
                           const CsvOptions& csv) {
  using enum SentenceReader::Field;
  const SentenceReader::Fields names = SentenceReader::names_of(sentences, csv);
  PrepareInputs sources(inputs, options, ArrowForm{.columns = {names.begin(), names.end()}});
  const PrepareJob job(sources.paths(), output, options);
  LabelColumn labels(job, csv);
  const TokenizerFiles files = options.tokenizer.empty() ? TokenizerFiles::of_bytes() : options.tokenizer;
  const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::open(files);
  SentenceRows texts(job, *tokenizer, sentences.max_length, !sentences.second.empty());
  SentenceRows pairs(job, *tokenizer, sentences.max_length, false);
  SentenceRows negatives(job, *tokenizer, sentences.max_length, false);

  const std::string prompt = sentences.prompt.value_or("");
  int64_t samples = 0;
  for (size_t index = 0; index < sources.size(); ++index) {
    InputStream input = sources.open(index);
    const std::unique_ptr<SentenceReader> reader = SentenceReader::open(input, sentences, csv);
    for (SentenceReader::Fields values; reader->next(values); ++samples) {
      texts.add(prompt + values[kText], values[kSecond], reader->where());
      if (!sentences.pair.empty()) pairs.add(prompt + values[kPair], "", reader->where());
      if (!sentences.negative.empty()) negatives.add(prompt + values[kNegative], "", reader->where());
      if (!csv.label.empty())
        labels.add(job.output_of(samples), values[kLabel], [&] { return reader->where(); });
    }
  }
  texts.flush();
  pairs.flush();
  negatives.flush();

  return job.write("texts", [&](size_t part, PreparedFile& file) {
    const int64_t rows = texts.rows(part);
    std::string summary =
        fmt::format("{} text{} of {}", rows, rows == 1 ? "" : "s", texts.write(part, "tokens", file, files));
    if (sentences.prompt) file.set(kPromptAttribute, std::ssize(prompt));
    const auto write_beside = [&](const SentenceRows& more, const char* name) {
      summary += fmt::format(", /{} of {}", name, more.write(part, name, file, files));
    };
    if (!sentences.pair.empty()) write_beside(pairs, kPairsDataset);
    if (!sentences.negative.empty()) write_beside(negatives, kNegativesDataset);
    if (!csv.label.empty()) summary += ", " + labels.write(part, file);
    return PreparedOutput{rows, summary};
  });
}

}  // namespace lockstep
