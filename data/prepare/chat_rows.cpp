#include <algorithm>
#include <utility>

#include <xxhash.h>

#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/prepare/chat_rows.h>

namespace lockstep {

ChatBatches::ChatBatches(Tokenizer& tokenizer, Encode encode, Store store)
    : tokenizer_(tokenizer), encode_(encode), store_(std::move(store)) {}

void ChatBatches::add(const JsonRecords& source, const std::function<std::string()>& spell) {
  ++records_;
  std::string spelled;
  try {
    spelled = spell();
  } catch (const Error& error) {
    if (error.category != Category::data) throw;
    if (refused_.count == 0) flush();  // an earlier record may be the first to be refused
    return refused_.add(error.message);
  }
  if (spelled.empty()) return;
  batch_.add(std::move(spelled));
  places_.push_back(source.where());
  if (batch_.is_full()) start_batch();
}

int64_t ChatBatches::finish(std::string_view unit) {
  flush();
  if (refused_.count == 0) return records_;
  fail(Category::data, "{} of {} {} cannot be trained as they are\n{}", refused_.count, records_, unit,
       refused_.first);
}

void ChatBatches::start_batch() {
  background_.start([this, batch = std::exchange(batch_, {})] { return (tokenizer_.*encode_)(batch.texts); },
                    [this, places = std::exchange(places_, {})](const std::vector<EncodedChat>& chats) {
                      for (size_t index = 0; index < chats.size(); ++index) {
                        if (chats[index].problem.empty()) {
                          store_(chats[index], places[index]);
                        } else {
                          refused_.add(fmt::format("{}: {}", places[index], chats[index].problem));
                        }
                      }
                    });
}

void ChatBatches::flush() {
  start_batch();
  background_.finish();
}

MaskedRows::MaskedRows(const PrepareJob& job, const Tokenizer& tokenizer, const char* tokens_name,
                       const char* mask_name)
    : tokenizer_(tokenizer),
      tokens_name_(tokens_name),
      mask_name_(mask_name),
      type_(token_type_for(tokenizer.vocabulary())),
      tokens_(job.spools()),
      masks_(job.spools()),
      lengths_(job.spools()) {}

void MaskedRows::add(size_t output, const ChatRow& row, std::span<const int32_t> ends_of_turns) {
  const int64_t length = std::ssize(row.ids);
  append_tokens(tokens_[output], type_, row.ids);
  masks_[output].append(std::as_bytes(std::span(row.loss_mask)));
  lengths_[output].append_value(length);
  ends_.insert(ends_of_turns.begin(), ends_of_turns.end());
  Totals& totals = totals_[output];
  ++totals.rows;
  totals.tokens += length;
  totals.trained += std::ranges::count(row.loss_mask, 1);
  totals.longest = std::max(totals.longest, length);
}

void MaskedRows::write(size_t output, PreparedFile& file, const TokenizerFiles& files) const {
  file.add_rows(mask_name_, {ElementType::Kind::unsigned_integer, 1}, lengths_[output], masks_[output]);
  file.add_rows(tokens_name_, type_, lengths_[output], tokens_[output]);
  file.set_tokenizer(files, tokenizer_);
  file.set(kMaskAttribute, mask_name_);
  file.set(kLongestRowAttribute, totals_[output].longest);
  if (!ends_.empty()) file.set(kEndsOfTurnsAttribute, std::vector<int64_t>(ends_.begin(), ends_.end()));
  if (const std::string source = tokenizer_.chat_template(); !source.empty())
    file.set(kChatTemplateAttribute, fmt::format("{:016x}", XXH64(source.data(), source.size(), 0)));
}

void require_chat_template(const Tokenizer& tokenizer) {
  if (tokenizer.has_chat_template()) return;
  fail(Category::config,
       "the tokenizer has no chat template\nGive --tokenizer a chat model's folder, or --chat-template a "
       "Jinja file.");
}

}  // namespace lockstep
