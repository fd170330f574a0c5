#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/hdf5/library.h>

namespace lockstep {

/// What `lockstep prepare` records on a dataset of tokens.
struct TokenAttributes {
  /// All are absent unless the dataset has `lockstep_format`: other writers may mean other things by these
  /// names. A newer format is refused.
  static TokenAttributes of(hid_t dataset, const std::string& where);

  /// Whether each row is a chat, or its start.
  bool has_chats() const { return mask.has_value(); }

  std::optional<std::string> tokenizer;
  std::optional<int64_t> vocabulary;
  std::optional<int64_t> end_of_text;
  std::optional<int64_t> longest_row;
  std::optional<std::string> mask;  ///< The name of the dataset that says which tokens carry loss.
  std::optional<std::string> chat_template;
  std::vector<int32_t> ends_of_turns;
};

}  // namespace lockstep
