#pragma once

#include <string>

#include <lockstep/data/json_records.h>

namespace lockstep {

/// Turns a chat in any of the usual spellings into the JSON that Tokenizer::encode_chats takes. `field` is
/// the key of the messages, or empty for the usual ones. Problems are reported through `source`.
std::string standard_chat(const JsonRecord& record, const std::string& field, const JsonRecords& source);

}  // namespace lockstep
