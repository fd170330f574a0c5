#pragma once

#include <cstdint>

namespace lockstep {

/// Attributes that `lockstep prepare` puts on a dataset of tokens. Files from elsewhere need none of them.
inline constexpr const char* kFormatAttribute = "lockstep_format";
inline constexpr const char* kTokenizerAttribute = "tokenizer";
inline constexpr const char* kVocabularyAttribute = "vocabulary";

/// Raise it when an older reader would misread what is written.
inline constexpr int64_t kPreparedFormat = 1;

}  // namespace lockstep
