#include <algorithm>

#include <fmt/format.h>

#include <lockstep/data/datasets/tokens/text_file.h>
#include <lockstep/data/datasets/tokens/token_dataset.h>
#include <lockstep/data/datasets/tokens/token_masking.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>

namespace lockstep {
namespace {

/// Whether tokens are masked as they are read.
bool masks_tokens(const TextSource& source, const DataNeeds& needs) {
  return needs.targets == DataNeeds::Targets::tokens && (!source.targets || source.targets == kNoTextDataset);
}

/// Refuses options that the task cannot use.
void check_text_options(const TextSource& source, const DataNeeds& needs) {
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
  refuse_if(options.negatives && options.negatives != kNoTextDataset && !needs.takes_negatives, "negatives",
            "only the loss info_nce takes hard negatives");
  if (masks_tokens(source, needs)) return;
  const bool has_token_targets = needs.targets == DataNeeds::Targets::tokens;
  const std::string_view unmasked = has_token_targets ? "with data.targets the inputs are masked already"
                                                      : "only the masked_lm task masks tokens";
  refuse_if(options.mask_probability.has_value(), "mask_probability", unmasked);
  refuse_if(options.mask_token.has_value(), "mask_token", unmasked);
  refuse_if(needs.targets != DataNeeds::Targets::none && source.targets == kNoTextDataset, "targets",
            "this task needs a target for each row");
}

/// Those that the options give, or else those that the file at `path` records.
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

class TextDataset final : public TokenDataset<TextFile> {
 public:
  TextDataset(const TextSource& source, const DataNeeds& needs) {
    Files opened = open(paths_of(source.files), source, needs.vocabulary, needs);
    const int64_t length =
        source.seq_len ? *source.seq_len : std::min(longest_text_of(opened), source.options.most_tokens);
    for (const auto& file : opened) file->cut(length, source.truncate);
    add_cut_files(std::move(opened));
    finish_opening();

    const bool masks = masks_tokens(source, needs);
    if (masks || source.truncate) {
      const SpecialTokens special = special_tokens_of(source, first_file());
      special_tokens_ = special.all;
      if (masks) masking_ = masking_of(source.options, special, needs.vocabulary, first_file());
    }
    format_.inputs = {DType::i32, {std::ssize(files().front()->rows()), length}};
    format_.targets = needs.target_spec(length);
    files().front()->check_labels_are_hidden();
    for (const auto& file : files()) {
      if (std::ssize(file->rows()) != format_.texts()) {
        fail(Category::data,
             "only one of {} and {} has hard negatives\nGive them to both, or set `data.negatives: none`.",
             files().front()->path(), file->path());
      }
      file->check_padding(source.options, needs.padding);
      if (file->rows().front().types() != nullptr) format_.has_token_types = true;
      activity::beat();
    }
  }

  SampleFormat format() const override { return format_; }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> draw) const override {
    expect(std::ssize(inputs) == format_.input_words() && std::ssize(targets) == format_.target_words(),
           "the buffers hold one sample");
    const std::span<int32_t> tokens = inputs.first(format_.inputs.elements());
    const std::span<int32_t> types = inputs.subspan(tokens.size());
    std::ranges::fill(tokens, kNoToken);
    std::ranges::fill(types, 0);
    std::ranges::fill(targets, kNoTarget);

    const auto [file, row] = locate(sample);
    auto lock = lock_files();
    const int64_t length = file.read(row, special_tokens_, tokens, types, targets);
    lock.unlock();
    if (masking_) masking_->apply(tokens.first(length), targets, sample, draw);
  }

  std::string description() const override {
    return fmt::format("{} of {}{}{} tokens in {}", count_of_samples(samples()),
                       format_.texts() > 1 ? (format_.texts() > 2 ? "three texts of " : "two texts of ") : "",
                       files().front()->is_stream() ? "" : "up to ", format_.inputs.columns(),
                       describe_files());
  }

 private:
  static int64_t longest_text_of(const Files& files) {
    int64_t longest = 1;
    for (const auto& file : files) {
      for (const TokenRows& rows : file->rows()) longest = std::max(longest, rows.longest_row());
    }
    return longest;
  }

  SampleFormat format_;
  std::vector<int32_t> special_tokens_;
  std::optional<TokenMasking> masking_;
};

}  // namespace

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
  options.negatives = data.find<std::string>(may_change(
      "negatives", "Embeddings: the dataset of a text for each row that does not match it, or `none`",
      "`negative_tokens`, if the file has it"));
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

std::unique_ptr<Dataset> open_texts(const TextSource& source, const DataNeeds& needs) {
  expect(needs.inputs == DataNeeds::Inputs::text ||
             (needs.inputs == DataNeeds::Inputs::text_pair && needs.targets != DataNeeds::Targets::tokens),
         "the model reads one text, or two without a target for each token");
  check_text_options(source, needs);
  return std::make_unique<TextDataset>(source, needs);
}

}  // namespace lockstep
