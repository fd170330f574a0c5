#pragma once

#include <lockstep/lockstep.h>

namespace lockstep {

// The ranges of config.json's keys. They are far beyond any real model, and keep a slip of the finger from
// overflowing an index or spending minutes before it is refused.
constexpr Bounds kLayerCount = at_least(1).at_most(4096);
constexpr Bounds kHeadCount = at_least(1).at_most(4096);
constexpr Bounds kWidth = at_least(1).at_most(1 << 20);
constexpr Bounds kTableRows = at_least(1).at_most(1 << 26);
constexpr Bounds kProbability = at_least(0).below(1);

// The keys that several families have.
inline const Key kVocabularyKey = about("vocab_size", "The number of different tokens");
inline const Key kPositionsKey = about("max_position_embeddings", "The longest sequence");
inline const Key kWidthKey = about("hidden_size", "The width of the residual stream");
inline const Key kInnerWidthKey = about("intermediate_size", "The width inside each MLP");
inline const Key kLayersKey = about("num_hidden_layers", "The number of blocks");
inline const Key kHeadsKey =
    about("num_attention_heads", "The query heads of a block, each of at most 256 elements");
inline const Key kDeviationKey = about("initializer_range", "The standard deviation of the initial weights");
inline const Key kTiedKey = about("tie_word_embeddings", "Whether the head shares the embedding's weights");

/// The same key for a family that has its own name for it.
Key also_named(std::string name, Key key);

/// By transformers' names.
ActivationKind read_activation(const Settings& settings, const Key& key, ActivationKind fallback);

/// A list with a width for each layer or stage.
std::vector<int64_t> read_widths(const Settings& settings, const Key& key,
                                 const std::vector<int64_t>& fallback);

/// Refuses a number of heads that does not divide the width, or leaves them too large.
void check_heads(const Settings& settings, const Key& heads_key, int heads, std::string_view width_key,
                 int64_t width);

}  // namespace lockstep
