#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/datasets/tokens/text_options.h>

namespace lockstep {

TextOptions TextOptions::read(const Settings& data) {
  TextOptions options{.settings = data};
  options.attention_mask = data.find<std::string>(may_change(
      "attention_mask", "Encoders: a dataset shaped like the inputs, 1 for each token and then 0 for padding",
      "`attention_mask`, if the file has it"));
  options.token_types = data.find<std::string>(
      may_change("token_types", "Encoders: a dataset shaped like the inputs, with each token's segment",
                 "`token_type_ids`, if the file has it"));
  options.pairs = data.find<std::string>(
      may_change("pairs", "Embeddings: the dataset of each row's second text", "`pair_tokens`"));
  options.pair_attention_mask = data.find<std::string>(may_change(
      "pair_attention_mask", "Embeddings: the mask of `pairs`", "`pair_attention_mask`, if the file has it"));
  options.mask_probability =
      data.find<double>(about("mask_probability", "Masked language models: the share of tokens to predict",
                              fmt::to_string(TokenMasking().probability)),
                        above(0).at_most(1));
  options.mask_token = data.find<int64_t>(
      may_change("mask_token", "Masked language models: the id of [MASK]", "the recorded tokenizer's"),
      at_least(0));
  options.special_tokens = data.find<std::vector<int64_t>>(
      may_change("special_tokens",
                 "Encoders: the ids that are never masked, and that truncation keeps at a text's end",
                 "the recorded tokenizer's"),
      at_least(0));
  return options;
}

bool masks_tokens(const TextSource& source, const DataNeeds& needs) {
  return needs.targets == DataNeeds::Targets::tokens && (!source.targets || source.targets == kNoTextDataset);
}

void check_text_options(const TextSource& source, const DataNeeds& needs) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  expect(needs.vocabulary > 0 && needs.vocabulary <= kLargest, "the vocabulary is a positive int32");
  if (source.files.empty()) fail(Category::config, "a data set needs at least one file");
  if (source.seq_len && (*source.seq_len < 1 || *source.seq_len > kLargest)) {
    fail(Category::config, "data.seq_len is {}, where 1 to {} was expected", *source.seq_len, kLargest);
  }

  const TextOptions& options = source.options;
  const auto refuse_if = [&](bool is_wrong, const char* key, std::string_view why) {
    if (is_wrong) options.settings.refuse(key, why);
  };
  const auto is_outside = [&](int64_t token) { return token >= needs.vocabulary; };
  const std::string outside = fmt::format("the model's vocabulary has only {} tokens", needs.vocabulary);
  refuse_if(options.mask_token && is_outside(*options.mask_token), "mask_token", outside);
  refuse_if(options.special_tokens && std::ranges::any_of(*options.special_tokens, is_outside),
            "special_tokens", outside);
  refuse_if(needs.inputs == DataNeeds::Inputs::text_pair && options.pairs == kNoTextDataset, "pairs",
            "this task needs a second text for each row");

  // A prediction reads no targets, and takes the config that trained its model, whatever the task.
  if (needs.inputs == DataNeeds::Inputs::text && needs.targets == DataNeeds::Targets::none) return;
  if (needs.inputs == DataNeeds::Inputs::text) {
    constexpr std::string_view kUnpaired = "only the embedding task reads a second text";
    refuse_if(options.pairs.has_value(), "pairs", kUnpaired);
    refuse_if(options.pair_attention_mask.has_value(), "pair_attention_mask", kUnpaired);
  }
  if (masks_tokens(source, needs)) return;
  const bool has_token_targets = needs.targets == DataNeeds::Targets::tokens;
  const std::string_view unmasked = has_token_targets ? "with data.targets the inputs are masked already"
                                                      : "only the masked_lm task masks tokens";
  refuse_if(options.mask_probability.has_value(), "mask_probability", unmasked);
  refuse_if(options.mask_token.has_value(), "mask_token", unmasked);
  refuse_if(needs.targets != DataNeeds::Targets::none && source.targets == kNoTextDataset, "targets",
            "this task needs a target for each row");
}

SpecialTokens special_tokens_of(const TextSource& source, const std::string& path) {
  const TextOptions& options = source.options;
  SpecialTokens special = TokenizerFiles::of_prepared_file(path, source.inputs).special_tokens();
  if (options.mask_token) special.mask = static_cast<int32_t>(*options.mask_token);
  if (options.special_tokens) {
    special.all.assign(options.special_tokens->begin(), options.special_tokens->end());
    std::ranges::sort(special.all);
  }
  return special;
}

TokenMasking masking_of(const TextOptions& options, const SpecialTokens& special, int64_t vocabulary,
                        const std::string& path) {
  if (!special.mask || *special.mask >= vocabulary) {
    fail(Category::config,
         "data.mask_token is needed, since {} records no tokenizer with a mask token for this model\n"
         "Give its id, and in data.special_tokens those that are never to be masked. If the inputs are "
         "masked already, name their labels in data.targets.",
         path);
  }
  if (special.all.empty() && !options.special_tokens) {
    fail(Category::config,
         "data.special_tokens is needed, since {} records none, and even [CLS] and [SEP] would be masked\n"
         "List their ids, or set it to [] if there are none.",
         path);
  }
  TokenMasking masking{.mask_token = *special.mask, .special_tokens = special.all, .vocabulary = vocabulary};
  if (options.mask_probability) masking.probability = *options.mask_probability;
  return masking;
}

}  // namespace lockstep
