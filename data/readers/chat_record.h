#pragma once

#include <string>

#include <lockstep/data/readers/json_records.h>

namespace lockstep {

struct StandardChat {
  std::string json;          ///< As Tokenizer::encode_chats takes it.
  bool is_answered = false;  ///< Whether an assistant's turn follows another message.
  bool has_loss = false;     ///< Whether the record leaves such a turn in the loss.
};

/// Reads a chat in any of the usual spellings. `field` is the key of the messages or of the answer, or empty
/// for the usual ones. A key that usually holds a part of a chat is used, or else refused through `source`.
StandardChat standard_chat(const JsonRecord& record, const std::string& field, const JsonRecords& source);

}  // namespace lockstep
