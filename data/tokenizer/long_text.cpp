#include <algorithm>
#include <string>

#include <lockstep/core/base/error.h>
#include <lockstep/data/tokenizer/long_text.h>

namespace lockstep {
namespace {

constexpr size_t kTextOverlapBytes = 8192;

// In a long run of one character, only some starts fall between two tokens.
constexpr size_t kTextOverlapTries = 128;

// A cut changes the tokens next to it, and no more than these.
constexpr int64_t kTokensNearACut = 1024;

enum class TextEnd { front, back };

// One end of the text with well over so many tokens, if less than half of the text has them.
std::optional<std::string> end_with(int64_t tokens, TextEnd end, std::string_view text,
                                    Tokenizer& tokenizer) {
  const int64_t wanted = tokens + kTokensNearACut;
  for (size_t bytes = 4 * wanted; 2 * (bytes + 4) < text.size(); bytes *= 2) {
    size_t cut = end == TextEnd::front ? bytes : text.size() - bytes;
    for (int back = 0; back < 3 && (text[cut] & 0xC0) == 0x80; ++back) --cut;  // to the start of a character
    std::string piece(end == TextEnd::front ? text.substr(0, cut) : text.substr(cut));
    if (std::ssize(tokenizer.encode_bare({&piece, 1}).front()) > wanted) return piece;
  }
  return std::nullopt;
}

// Both ends stay, since a tokenizer may be set to truncate on either side. Finding them must cost little
// beside what it saves.
void drop_the_middle(std::string& text, int64_t tokens, Tokenizer& tokenizer) {
  if (std::ssize(text) < 64 * (tokens + kTokensNearACut)) return;
  const std::optional<std::string> front = end_with(tokens, TextEnd::front, text, tokenizer);
  const std::optional<std::string> back =
      front ? end_with(tokens, TextEnd::back, text, tokenizer) : std::nullopt;
  if (back) text = *front + *back;
}

}  // namespace

std::vector<int32_t> LongText::encode(const std::string& text) {
  return std::move(tokenizer_.encode_bare({&text, 1}).front());
}

std::vector<int32_t> LongText::new_ids_with(std::string_view text) {
  std::vector<int32_t> ids = encode(pending_.append(text));
  const auto [first_new, rest] = std::ranges::mismatch(ids, returned_);
  if (rest != returned_.end()) {
    fail(Category::data,
         "{} cannot be encoded piece by piece: its tokens depend on text thousands of bytes later\n"
         "Give it as JSONL, whose records are encoded whole.",
         name_);
  }
  ids.erase(ids.begin(), first_new);
  return ids;
}

std::vector<int32_t> LongText::append(std::string_view text) {
  if (pending_.size() + text.size() < next_try_bytes_) {
    pending_ += text;
    return {};
  }
  next_try_bytes_ = 0;
  std::vector<int32_t> ids = new_ids_with(text);
  const size_t longest = std::min(kTextOverlapBytes + kTextOverlapTries, pending_.size());
  for (size_t bytes = kTextOverlapBytes; bytes < longest; ++bytes) {
    std::string overlap = pending_.substr(pending_.size() - bytes);
    if ((overlap.front() & 0xC0) == 0x80) continue;  // inside a character
    const std::vector<int32_t> again = encode(overlap);
    const auto held = std::ssize(again) / 2;
    if (held == 0 || held > std::ssize(ids) || !std::equal(again.end() - held, again.end(), ids.end() - held))
      continue;
    pending_ = std::move(overlap);
    returned_.assign(again.begin(), again.end() - held);
    ids.erase(ids.end() - held, ids.end());
    return ids;
  }
  next_try_bytes_ = 2 * pending_.size();  // each try encodes all that is pending
  return {};
}

std::vector<int32_t> LongText::finish(std::string_view text) {
  return new_ids_with(text);
}

bool is_far_longer_than(int64_t tokens, std::string_view text, Tokenizer& tokenizer) {
  return end_with(tokens, TextEnd::front, text, tokenizer).has_value();
}

std::vector<EncodedText> encode_truncated(TextBatch batch, std::optional<int64_t> max_length,
                                          Tokenizer& tokenizer) {
  for (size_t row = 0; max_length && row < batch.texts.size(); ++row) {
    std::string none;
    std::string& first = batch.texts[row];
    std::string& second = batch.seconds.empty() ? none : batch.seconds[row];
    // Of two segments, the longer gets a spare token, and so it must stay the longer.
    const auto shorter = static_cast<int64_t>(std::min(first.size(), second.size()));
    drop_the_middle(first.size() > second.size() ? first : second, std::max(*max_length, shorter), tokenizer);
  }
  return tokenizer.encode_texts(batch, max_length);
}

}  // namespace lockstep
