#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <lockstep/data/hdf5_library.h>

namespace lockstep {

/// What `lockstep prepare` records on a dataset of tokens.
struct TokenAttributes {
  /// All are absent unless the dataset has `lockstep_format`: other writers may mean other things by these
  /// names. A newer format is refused.
  static TokenAttributes of(hid_t dataset, const std::string& where);

  std::optional<std::string> tokenizer;
  std::optional<int64_t> vocabulary;
  std::optional<int64_t> end_of_text;
  std::optional<int64_t> longest_row;
  std::optional<std::string> mask;  ///< The name of the dataset that says which tokens carry loss.
};

}  // namespace lockstep
