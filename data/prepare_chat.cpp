#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include <lockstep/core/log.h>
#include <lockstep/data/chat_record.h>
#include <lockstep/data/prepare_job.h>
#include <lockstep/data/prepared_format.h>

namespace lockstep {
namespace {

constexpr size_t kChatBatchSize = 64;
constexpr const char* kChatMaskDataset = "loss_mask";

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

  void add(std::string chat, std::string place) {
    batch_.push_back(std::move(chat));
    places_.push_back(std::move(place));
    if (batch_.size() == kChatBatchSize) flush();
  }

  void finish() {
    flush();
    if (untrained_ == 0) return;
    const std::string problem =
        fmt::format("no assistant's turn to learn from, the first at {}", first_untrained_);
    if (kept_ == 0) fail(Category::data, "all chats have {}", problem);
    warn(fmt::format("left out {} of {} chats with {}", untrained_, untrained_ + kept_, problem));
  }

  PreparedOutput write(size_t output, PreparedFile& file, const TokenizerFiles& files) const {
    const Totals& totals = totals_[output];
    file.add_rows(kChatMaskDataset, {ElementType::Kind::unsigned_integer, 1}, lengths_[output],
                  masks_[output]);
    file.add_rows("tokens", type_, lengths_[output], tokens_[output]);
    file.set_tokenizer(files, tokenizer_);
    file.set(kMaskAttribute, kChatMaskDataset);
    file.set(kLongestRowAttribute, totals.longest);
    return {totals.chats, fmt::format("{} chats of up to {} tokens; {} of {} tokens carry loss", totals.chats,
                                      totals.longest, totals.trained, masks_[output].size())};
  }

 private:
  struct Totals {
    int64_t chats = 0;
    int64_t trained = 0;
    int64_t longest = 0;
  };

  void flush() {
    const std::vector<EncodedChat> chats = tokenizer_.encode_chats(batch_);
    for (size_t index = 0; index < chats.size(); ++index) store(chats[index], places_[index]);
    batch_.clear();
    places_.clear();
  }

  void store(const EncodedChat& chat, const std::string& place) {
    if (!chat.problem.empty()) fail(Category::data, "{}: the chat template fails: {}", place, chat.problem);
    const int64_t trained = std::ranges::count(chat.loss_mask, 1);
    if (trained == 0) {
      if (untrained_++ == 0) first_untrained_ = place;
      return;
    }
    const size_t output = job_.output_of(kept_++);
    const int64_t length = std::ssize(chat.ids);
    append_tokens(tokens_[output], type_, chat.ids);
    masks_[output].append(std::as_bytes(std::span(chat.loss_mask)));
    lengths_[output].append_value(length);
    Totals& totals = totals_[output];
    totals = {totals.chats + 1, totals.trained + trained, std::max(totals.longest, length)};
  }

  const PrepareJob& job_;
  Tokenizer& tokenizer_;
  ElementType type_;
  std::vector<Spool> tokens_;
  std::vector<Spool> masks_;
  std::vector<Spool> lengths_;
  std::array<Totals, 2> totals_{};
  std::vector<std::string> batch_;
  std::vector<std::string> places_;
  int64_t kept_ = 0;
  int64_t untrained_ = 0;
  std::string first_untrained_;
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
    for (JsonRecord record; records.next(record);)
      rows.add(standard_chat(record, options.field, records), records.where());
  }
  rows.finish();
  return job.write(
      "chats", [&](size_t part, PreparedFile& file) { return rows.write(part, file, options.tokenizer); });
}

}  // namespace lockstep
