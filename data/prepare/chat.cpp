#include <array>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/log.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/chat_rows.h>
#include <lockstep/data/prepare/inputs.h>
#include <lockstep/data/readers/chat_record.h>

namespace lockstep {
namespace {

/// Turns chats into rows of tokens and of their mask, for each output.
class ChatRows {
 public:
  ChatRows(const PrepareJob& job, Tokenizer& tokenizer)
      : job_(job),
        batches_(tokenizer, &Tokenizer::encode_chats, std::bind_front(&ChatRows::store, this)),
        rows_(job, tokenizer, "tokens", kLossMaskDataset) {}

  void add(const JsonRecord& record, const std::string& field, const JsonRecords& source) {
    batches_.add(source, [&] {
      StandardChat chat = standard_chat(record, field, source);
      if (chat.has_loss) return std::move(chat.json);
      (chat.is_answered ? excluded_ : unanswered_).add(source.where());
      return std::string();
    });
  }

  void finish() {
    const int64_t all = batches_.finish("chats");
    const std::string unanswered =
        fmt::format("{} of {} chats with no assistant's turn to learn from, the first at {}",
                    unanswered_.count, all, unanswered_.first);
    if (2 * unanswered_.count > all)
      fail(Category::data, "there are {}\nRemove them, or name the key of their answers with --field.",
           unanswered);
    if (unanswered_.count > 0) warn("left out " + unanswered);
    if (excluded_.count == 0) return;
    const std::string excluded =
        fmt::format("{} of {} chats whose answers are all excluded from the loss, the first at {}",
                    excluded_.count, all, excluded_.first);
    if (kept() == 0) fail(Category::data, "nothing is left to learn from: there are {}", excluded);
    notice("left out " + excluded);
  }

  PreparedOutput write(size_t output, PreparedFile& file, const TokenizerFiles& files) const {
    rows_.write(output, file, files);
    const MaskedRows::Totals& totals = rows_.totals(output);
    const int64_t chats = chats_[output];
    return {chats, fmt::format("{} chats{} of up to {} tokens; {} of {} tokens carry loss", chats,
                               totals.rows > chats ? fmt::format(" in {} rows", totals.rows) : "",
                               totals.longest, totals.trained, totals.tokens)};
  }

 private:
  int64_t kept() const { return chats_[0] + chats_[1]; }

  // All rows of a chat go to one output, or training would see the held-out answers.
  void store(const EncodedChat& chat, const std::string& place) {
    if (chat.rows.empty()) return excluded_.add(place);
    const size_t output = job_.output_of(kept());
    ++chats_[output];
    for (const ChatRow& row : chat.rows) rows_.add(output, row, chat.ends_of_turns);
  }

  const PrepareJob& job_;
  ChatBatches batches_;
  MaskedRows rows_;
  std::array<int64_t, 2> chats_{};
  ChatTally unanswered_, excluded_;
};

}  // namespace

Prepared prepare_chat(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options) {
  PrepareInputs sources(inputs, options, ArrowForm{});
  const PrepareJob job(sources.paths(), output, options);
  const auto tokenizer =
      Tokenizer::open(options.tokenizer.empty() ? TokenizerFiles::of_bytes() : options.tokenizer);
  require_chat_template(*tokenizer);
  ChatRows rows(job, *tokenizer);
  for (size_t index = 0; index < sources.size(); ++index) {
    InputStream input = sources.open(index);
    JsonRecords records(input);
    for (JsonRecord record; records.next(record);) rows.add(record, options.field, records);
  }
  rows.finish();
  return job.write(
      "chats", [&](size_t part, PreparedFile& file) { return rows.write(part, file, options.tokenizer); });
}

}  // namespace lockstep
