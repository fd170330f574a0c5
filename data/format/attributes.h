#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/hdf5/library.h>

// Reading what `lockstep prepare` records on datasets. Hold lock_hdf5().
namespace lockstep {

/// As attribute_as_texts, for a dataset that `prepare` wrote. Other writers may mean other things by the
/// name.
std::vector<std::string> prepared_names(hid_t dataset, const char* name);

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

  bool operator==(const TokenAttributes&) const = default;
};

}  // namespace lockstep
