#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/data/datasets/dataset.h>

namespace lockstep {

/// The name of a dataset that says to read none, not even the default one.
inline constexpr std::string_view kNoTextDataset = "none";

/// The keys under `data` that only encoders have.
struct TextOptions {
  static constexpr std::array<std::string_view, 8> kKeys{
      "attention_mask",   "token_types", "pairs",          "pair_attention_mask",
      "mask_probability", "mask_token",  "special_tokens", "negatives"};

  /// A key that is absent stays out of the resolved config, since its default depends on the files.
  static TextOptions read(const Settings& data);

  std::optional<std::string> attention_mask;       ///< By default `attention_mask`, if a file has it.
  std::optional<std::string> token_types;          ///< By default `token_type_ids`, if a file has it.
  std::optional<std::string> pairs;                ///< Each row's second text; by default `pair_tokens`.
  std::optional<std::string> pair_attention_mask;  ///< By default that of its own name, if a file has it.
  std::optional<std::string> negatives;            ///< By default `negative_tokens`, if a file has it.
  std::optional<double> mask_probability;
  std::optional<int64_t> mask_token;                   ///< By default the recorded tokenizer's,
  std::optional<std::vector<int64_t>> special_tokens;  ///< as are these, which are never masked.
  int64_t most_tokens = INT32_MAX;  ///< Bounds the length that the rows give, where there is no `seq_len`.

  Settings settings;  ///< For refusals that say where a key was written.
};

/// Where an encoder's texts are.
struct TextSource {
  std::vector<std::string> files;  ///< Paths or globs.
  std::string inputs = "tokens";   ///< A sample a row, or for a masked language model also a stream.

  /// For classes and values, `labels` by default. For a masked language model, the labels of inputs that are
  /// masked already; without them, tokens are masked as they are read.
  std::optional<std::string> targets;
  int64_t label_offset = 0;
  std::optional<int64_t> seq_len;  ///< By default, what the longest row needs.
  bool truncate = false;           ///< Whether a text that is too long loses its end, and is not an error.
  TextOptions options;
};

/// For a model whose inputs are `text` or `text_pair`. It checks every file, apart from the values in it:
/// those are checked as they are read.
std::unique_ptr<Dataset> open_texts(const TextSource& source, const DataNeeds& needs);

}  // namespace lockstep
