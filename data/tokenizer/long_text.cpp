#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/data/tokenizer/long_text.h>

namespace lockstep {
namespace {

constexpr size_t kTextOverlapBytes = 8192;

// In a long run of one character, only some starts fall between two tokens.
constexpr size_t kTextOverlapTries = 128;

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

}  // namespace lockstep
