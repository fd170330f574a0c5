#pragma once

#include <string>

#include <lockstep/data/readers/json_records.h>

namespace lockstep {

struct StandardPreference {
  std::string json;      ///< As Tokenizer::encode_preferences takes it.
  bool is_chat = false;  ///< Or else plain text.
};

/// Reads a chosen and a rejected answer with their prompt, or refuses the record through `source`. With
/// `as_chat`, even strings are the turns of a chat.
StandardPreference standard_preference(const JsonRecord& record, bool as_chat, const JsonRecords& source);

}  // namespace lockstep
