#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/tokenizer/tokenizer.h>

// Encoding takes hundreds of bytes of memory for each byte of text. These encode no more of a long text than
// the answer needs.
namespace lockstep {

/// Encodes a text of any length piece by piece, to the ids that it has in one piece.
///
/// No place is safe to cut at for every tokenizer. So the end of each piece is encoded again with the next,
/// and the two are joined in the middle of that overlap, after checking that they agree there.
class LongText {
 public:
  /// `name` is for messages.
  LongText(Tokenizer& tokenizer, std::string name) : tokenizer_(tokenizer), name_(std::move(name)) {}

  /// Takes more whole characters, and returns the next ids that no later text can change.
  std::vector<int32_t> append(std::string_view text);

  /// Takes the last characters, and returns all remaining ids. None of the ids is of the tokenizer's frame.
  std::vector<int32_t> finish(std::string_view text);

 private:
  std::vector<int32_t> encode(const std::string& text);
  std::vector<int32_t> new_ids_with(std::string_view text);

  Tokenizer& tokenizer_;
  std::string name_;
  std::string pending_;
  size_t next_try_bytes_ = 0;
  std::vector<int32_t> returned_;  // the first ids of pending_, which stand for text that is done
};

/// Whether the text's start alone shows that it has more than so many tokens. If not, it may still have.
bool is_far_longer_than(int64_t tokens, std::string_view text, Tokenizer& tokenizer);

/// What Tokenizer::encode_texts gives.
std::vector<EncodedText> encode_truncated(TextBatch batch, std::optional<int64_t> max_length,
                                          Tokenizer& tokenizer);

}  // namespace lockstep
