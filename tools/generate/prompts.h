#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/tokenizer/tokenizer.h>
#include <lockstep/nn/model.h>

namespace lockstep {

/// A text, or else a whole conversation.
struct Prompt {
  bool is_conversation() const { return !chat.empty(); }

  std::string text;
  std::string chat;  ///< As Tokenizer::encode_chat_prompt takes it.
};

/// A prompt for each line that is not blank. A file named *.jsonl, *.ndjson or *.json has objects with the
/// key `prompt`, or for a chat with messages. An answer that ends those is left out.
std::vector<Prompt> read_prompts(const std::filesystem::path& file, bool as_chat);

/// As a chat, a text is the user's turn, and `system` goes before any messages that have no system prompt.
/// Refuses a prompt that the model cannot take.
std::vector<std::vector<int32_t>> encode_prompts(const std::vector<Prompt>& prompts, bool as_chat,
                                                 const std::optional<std::string>& system,
                                                 Tokenizer& tokenizer, const ModelTraits& model);

}  // namespace lockstep
