#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace lockstep {

/// The ids of the tokens that stand for no text, such as [CLS].
struct SpecialTokens {
  std::optional<int32_t> mask;
  std::vector<int32_t> all;  ///< Sorted.
};

/// The files of a Hugging Face tokenizer, held in memory. Nothing here needs Python.
struct TokenizerFiles {
  /// Those of a model folder, or none if it has no tokenizer.
  static TokenizerFiles of_folder(const std::filesystem::path& folder);

  /// Files from which transformers loads the tokenizer whose ids 0 to 255 are the bytes of the text.
  static TokenizerFiles of_bytes();

  /// Those with which `lockstep prepare` made a dataset, or none for a dataset from elsewhere.
  static TokenizerFiles of_prepared_file(const std::filesystem::path& path, const std::string& dataset);

  /// What `--tokenizer` names: "bytes", or a folder or a cached model that must have a tokenizer.
  static TokenizerFiles named(const std::string& name);

  /// Whether a tokenizer's folder can have a file of this name. No other name is ever read or written.
  static bool is_known_name(const std::string& name);

  bool empty() const { return contents.empty(); }
  bool is_bytes() const { return contents == of_bytes().contents; }

  /// Each token's spelling by its id.
  std::map<int64_t, std::string> tokens() const;
  SpecialTokens special_tokens() const;

  /// A hash of the map from tokens to ids, which stays the same when transformers saves the tokenizer again.
  /// It is "bytes" for of_bytes(), and empty without files.
  std::string identity() const;

  /// Makes the folder if need be. Each file appears whole or not at all.
  void write_to(const std::filesystem::path& folder) const;

  std::map<std::string, std::string> contents;  ///< From file name to bytes.
  std::string
      model_type;  ///< Of the model that came with them, by which transformers picks a tokenizer class.
};

}  // namespace lockstep
