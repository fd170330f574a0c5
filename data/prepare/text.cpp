#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/prepare/background.h>
#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/prepare/job.h>
#include <lockstep/data/readers/json_records.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/tokenizer/long_text.h>

namespace lockstep {
namespace {

constexpr size_t kDocumentBatchBytes = size_t{1} << 20;
constexpr size_t kDocumentBatchSize = 4096;

/// Turns documents into a stream of tokens for each output.
class DocumentStreams {
 public:
  /// Unless `splits`, all go to the first stream.
  DocumentStreams(const PrepareJob& job, Tokenizer& tokenizer, bool splits)
      : job_(job),
        tokenizer_(tokenizer),
        splits_(splits),
        type_(token_type_for(tokenizer.vocabulary())),
        frame_(tokenizer.frame()),
        spools_(job.spools()) {
    const auto end = tokenizer.end_of_text();
    if (end && (frame_.after.empty() || frame_.after.back() != *end)) frame_.after.push_back(*end);
  }

  void add_records(InputStream& input, const std::string& field) {
    JsonRecords records(input);
    for (JsonRecord record; records.next(record);) {
      const auto text = record.find(field);
      if (text == record.end()) {
        records.refuse(fmt::format("the record has no {}, only {}\n{}", quoted_excerpt(field),
                                   quoted_keys(record),
                                   record.contains("messages") ? "For chats, use `lockstep prepare chat`."
                                                               : "Name the key of the text with --field."));
      }
      if (!text->is_string()) {
        records.refuse(fmt::format("{} is of type {}, where text was expected", quoted_excerpt(field),
                                   text->type_name()));
      }
      add_document(std::move(text->get_ref<std::string&>()));
    }
  }

  void add_bytes(InputStream& input) {
    flush();
    input.begin_text();
    Spool& spool = next_spool();
    for (int64_t line = 1; !input.ahead().empty();) spool.append(take_characters(input, line));
  }

  void add_file(InputStream& input) {
    input.begin_text();
    int64_t line = 1;
    std::string piece = take_characters(input, line);
    if (input.ahead().empty()) return add_document(std::move(piece));

    flush();
    Spool& spool = next_spool();
    LongText text(tokenizer_, input.name());
    append_tokens(spool, type_, frame_.before);
    for (; !input.ahead().empty(); piece = take_characters(input, line))
      append_tokens(spool, type_, text.append(piece));
    append_tokens(spool, type_, text.finish(piece));
    append_tokens(spool, type_, frame_.after);
  }

  void flush() {
    start_batch();
    background_.finish();
  }

  ElementType type() const { return type_; }
  const Spool& spool(size_t output) const { return spools_[output]; }
  int64_t documents(size_t output) const { return documents_[output]; }

 private:
  static std::string take_characters(InputStream& input, int64_t& line) {
    std::string piece(input.take());
    for (int extra = 0; extra < 3 && (input.peek() & 0xC0) == 0x80; ++extra) piece += input.take(1);
    const std::string_view valid = std::string_view(piece).substr(0, valid_utf8_bytes(piece));
    line += std::ranges::count(valid, '\n');
    if (valid.size() < piece.size()) refuse_encoding(piece, input.where(line));
    return piece;
  }

  void add_document(std::string text) {
    if (text.empty()) return;
    batch_bytes_ += text.size();
    batch_.push_back(std::move(text));
    if (batch_bytes_ >= kDocumentBatchBytes || batch_.size() >= kDocumentBatchSize) start_batch();
  }

  void start_batch() {
    batch_bytes_ = 0;
    background_.start([this, batch = std::exchange(batch_, {})] { return tokenizer_.encode_bare(batch); },
                      std::bind_front(&DocumentStreams::store, this));
  }

  void store(const std::vector<std::vector<int32_t>>& documents) {
    for (const std::vector<int32_t>& ids : documents) {
      Spool& spool = next_spool();
      append_tokens(spool, type_, frame_.before);
      append_tokens(spool, type_, ids);
      append_tokens(spool, type_, frame_.after);
    }
  }

  Spool& next_spool() {
    const size_t output = splits_ ? job_.output_of(documents_[0] + documents_[1]) : PrepareJob::kTrain;
    ++documents_[output];
    return spools_[output];
  }

  const PrepareJob& job_;
  Tokenizer& tokenizer_;
  bool splits_;
  ElementType type_;
  TextFrame frame_;
  std::vector<Spool> spools_;
  std::array<int64_t, 2> documents_{};
  std::vector<std::string> batch_;
  size_t batch_bytes_ = 0;
  BackgroundBatch background_;
};

}  // namespace

Prepared prepare_text(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options) {
  const std::string field = options.field.empty() ? "text" : options.field;
  PrepareInputs sources(inputs, options, ArrowForm{.columns = {field}});
  const PrepareJob job(sources.paths(), output, options);
  const TokenizerFiles files = options.tokenizer.empty() ? TokenizerFiles::of_bytes() : options.tokenizer;
  const std::unique_ptr<Tokenizer> tokenizer = Tokenizer::open(files);

  // Plain files are documents to hold out only where a token parts them, and one is not too large a share.
  const bool by_document =
      !options.field.empty() || sources.has_json() ||
      (!files.is_bytes() && static_cast<double>(sources.size()) * options.eval_fraction >= 1);
  DocumentStreams streams(job, *tokenizer, by_document);
  for (size_t index = 0; index < sources.size(); ++index) {
    InputStream input = sources.open(index);
    if (!options.field.empty() || input.is_json()) {
      streams.add_records(input, field);
    } else if (files.is_bytes()) {
      streams.add_bytes(input);
    } else {
      streams.add_file(input);
    }
  }
  streams.flush();

  const ElementType type = streams.type();
  return job.write("tokens", [&](size_t part, PreparedFile& file) {
    const Spool& spool = streams.spool(by_document ? part : PrepareJob::kTrain);
    const int64_t all = spool.size() / type.bytes;
    const int64_t first = by_document || part == PrepareJob::kTrain ? 0 : job.train_share_of(all);
    const int64_t tokens = by_document || part == PrepareJob::kEval ? all - first : job.train_share_of(all);
    file.add_array("tokens", type, {tokens}, spool.from(first * type.bytes));
    file.set_tokenizer(files, *tokenizer);
    return PreparedOutput{
        tokens, by_document ? fmt::format("{} tokens in {} documents", tokens, streams.documents(part))
                            : fmt::format("{} tokens", tokens)};
  });
}

}  // namespace lockstep
