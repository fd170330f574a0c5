#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <lockstep/data/tokenizer/tokenizer.h>

// Encoding takes hundreds of bytes of memory for each byte of text. These encode no more of a long text than
// the answer needs.
namespace lockstep {

/// Whether the text's start alone shows that it has more than so many tokens. If not, it may still have.
bool is_far_longer_than(int64_t tokens, std::string_view text, Tokenizer& tokenizer);

/// What Tokenizer::encode_texts gives.
std::vector<EncodedText> encode_truncated(TextBatch batch, std::optional<int64_t> max_length,
                                          Tokenizer& tokenizer);

}  // namespace lockstep
