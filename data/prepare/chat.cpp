#include <algorithm>
#include <array>
#include <set>

#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <lockstep/core/base/log.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/job.h>
#include <lockstep/data/readers/chat_record.h>

namespace lockstep {
namespace {

constexpr size_t kChatBatchSize = 64;
constexpr const char* kChatMaskDataset = "loss_mask";

/// How many chats share a fate, and what is known of the first.
struct ChatTally {
  void add(std::string text) {
    if (count++ == 0) first = std::move(text);
  }

  int64_t count = 0;
  std::string first;
};

/// Turns chats into rows of tokens and of their mask, for each output.
class ChatRows {
 public:
  ChatRows(const PrepareJob& job, Tokenizer& tokenizer)
      : job_(job),
        tokenizer_(tokenizer),
        type_(token_type_for(tokenizer.vocabulary())),
        tokens_(job.spools()),
        masks_(job.spools()),
        lengths_(job.spools()) {}

  void add(const JsonRecord& record, const std::string& field, const JsonRecords& source) {
    StandardChat chat;
    try {
      chat = standard_chat(record, field, source);
    } catch (const Error& error) {
      if (refused_.count == 0) flush();  // an earlier chat may be the first to be refused
      return refused_.add(error.message);
    }
    if (!chat.has_loss) return (chat.is_answered ? excluded_ : unanswered_).add(source.where());
    batch_.push_back(std::move(chat.json));
    places_.push_back(source.where());
    if (batch_.size() == kChatBatchSize) flush();
  }

  void finish() {
    flush();
    const int64_t all = kept_ + refused_.count + excluded_.count + unanswered_.count;
    if (refused_.count > 0)
      fail(Category::data, "{} of {} chats cannot be trained as they are\n{}", refused_.count, all,
           refused_.first);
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
    if (kept_ == 0) fail(Category::data, "nothing is left to learn from: there are {}", excluded);
    notice("left out " + excluded);
  }

  PreparedOutput write(size_t output, PreparedFile& file, const TokenizerFiles& files) const {
    const Totals& totals = totals_[output];
    file.add_rows(kChatMaskDataset, {ElementType::Kind::unsigned_integer, 1}, lengths_[output],
                  masks_[output]);
    file.add_rows("tokens", type_, lengths_[output], tokens_[output]);
    file.set_tokenizer(files, tokenizer_);
    file.set(kMaskAttribute, kChatMaskDataset);
    file.set(kLongestRowAttribute, totals.longest);
    if (!ends_.empty()) file.set(kEndsOfTurnsAttribute, std::vector<int64_t>(ends_.begin(), ends_.end()));
    const std::string chat_template = tokenizer_.chat_template();
    file.set(kChatTemplateAttribute,
             fmt::format("{:016x}", XXH64(chat_template.data(), chat_template.size(), 0)));
    return {totals.chats,
            fmt::format("{} chats{} of up to {} tokens; {} of {} tokens carry loss", totals.chats,
                        totals.rows > totals.chats ? fmt::format(" in {} rows", totals.rows) : "",
                        totals.longest, totals.trained, masks_[output].size())};
  }

 private:
  struct Totals {
    int64_t chats = 0;
    int64_t rows = 0;
    int64_t trained = 0;
    int64_t longest = 0;
  };

  void flush() {
    const std::vector<EncodedChat> chats = tokenizer_.encode_chats(batch_);
    for (size_t index = 0; index < chats.size(); ++index) store(chats[index], places_[index]);
    batch_.clear();
    places_.clear();
  }

  // All rows of a chat go to one output, or training would see the held-out answers.
  void store(const EncodedChat& chat, const std::string& place) {
    if (!chat.problem.empty()) return refused_.add(fmt::format("{}: {}", place, chat.problem));
    if (chat.rows.empty()) return excluded_.add(place);
    const size_t output = job_.output_of(kept_++);
    Totals& totals = totals_[output];
    ++totals.chats;
    ends_.insert(chat.ends_of_turns.begin(), chat.ends_of_turns.end());
    for (const auto& [ids, loss_mask] : chat.rows) {
      const int64_t length = std::ssize(ids);
      append_tokens(tokens_[output], type_, ids);
      masks_[output].append(std::as_bytes(std::span(loss_mask)));
      lengths_[output].append_value(length);
      ++totals.rows;
      totals.trained += std::ranges::count(loss_mask, 1);
      totals.longest = std::max(totals.longest, length);
    }
  }

  const PrepareJob& job_;
  Tokenizer& tokenizer_;
  ElementType type_;
  std::vector<Spool> tokens_;
  std::vector<Spool> masks_;
  std::vector<Spool> lengths_;
  std::array<Totals, 2> totals_{};
  std::set<int32_t> ends_;
  std::vector<std::string> batch_;
  std::vector<std::string> places_;
  int64_t kept_ = 0;
  ChatTally refused_, unanswered_, excluded_;
};

}  // namespace

Prepared prepare_chat(const InputPaths& inputs, const std::filesystem::path& output,
                      const PrepareOptions& options) {
  const PrepareJob job(inputs, output, options);
  const auto tokenizer =
      Tokenizer::open(options.tokenizer.empty() ? TokenizerFiles::of_bytes() : options.tokenizer);
  if (!tokenizer->has_chat_template()) {
    fail(Category::config,
         "the tokenizer has no chat template\nGive --tokenizer a chat model's folder, or --chat-template a "
         "Jinja file.");
  }
  ChatRows rows(job, *tokenizer);
  for (size_t index = 0; index < inputs.size(); ++index) {
    InputStream input = job.open(index);
    JsonRecords records(input);
    for (JsonRecord record; records.next(record);) rows.add(record, options.field, records);
  }
  rows.finish();
  return job.write(
      "chats", [&](size_t part, PreparedFile& file) { return rows.write(part, file, options.tokenizer); });
}

}  // namespace lockstep
