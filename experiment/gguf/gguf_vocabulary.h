#pragma once

#include <nlohmann/json_fwd.hpp>

#include <lockstep/experiment/gguf/gguf_format.h>

namespace lockstep {

/// A tokenizer's tokens and merges, for the one of llama.cpp's algorithms that gives the same ids.
struct GgufVocabulary {
  enum Type : int32_t { normal = 1, control = 3, user_defined = 4, unused = 5, byte = 6 };

  /// `definition` is Tokenizer::definition's, and `size` is the number of the model's embeddings. Refuses a
  /// tokenizer for which there is no such algorithm.
  GgufVocabulary(const nlohmann::json& definition, int64_t size);

  void add_to(GgufKeys& keys) const;

  std::optional<int32_t> find(std::string_view token) const;

  /// Whether llama.cpp finds the token in a text before it splits the rest.
  bool is_added(int32_t id) const { return types[id] == control || types[id] == user_defined; }

  /// The text of tokens in SentencePiece's style, with any spaces that encoding put in.
  std::string spelling_of(std::span<const int32_t> ids) const;

  /// If not, it is in SentencePiece's style.
  bool is_byte_level() const { return !pre_tokenizer.empty(); }

  std::vector<std::string> tokens;
  std::vector<int32_t> types;
  std::string pre_tokenizer;        ///< llama.cpp's name for the way that a text is cut into words.
  std::vector<std::string> merges;  ///< If it is byte-level.
  std::vector<float> scores;        ///< If not.
  std::vector<std::string> warnings;

 private:
  void read_tokens(const nlohmann::json& definition);
  void read_byte_level(const nlohmann::json& definition);
  void read_sentencepiece(const nlohmann::json& definition);
};

}  // namespace lockstep
