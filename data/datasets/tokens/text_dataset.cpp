#include <algorithm>
#include <mutex>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/file_sequence.h>
#include <lockstep/data/datasets/tokens/text_file.h>
#include <lockstep/data/datasets/tokens/text_options.h>
#include <lockstep/data/files/file_pattern.h>

namespace lockstep {
namespace {

using TextFiles = std::vector<std::unique_ptr<TextFile>>;

int64_t longest_text_of(const TextFiles& files) {
  int64_t longest = 0;
  for (const auto& file : files) {
    for (const TextRows& rows : file->texts()) longest = std::max(longest, rows.own_length());
  }
  return longest;
}

[[noreturn]] void fail_without_texts(const TextFiles& files, int64_t length) {
  const TextRows& rows = files.front()->texts().front();
  fail(Category::data, "the data set has no sample{}: {} has shape {}{}",
       rows.is_stream() ? fmt::format(" of {} tokens", length) : "", rows.tokens().where(),
       to_string(rows.tokens().layout().shape),
       files.size() > 1 ? "\nNo other file has enough either, and samples never span files." : "");
}

void refuse_unmasked_padding(std::span<TextRows> texts, const TextOptions& options) {
  const auto check = [](TextRows& rows, std::string_view key) {
    const std::optional<int64_t> padding = rows.unmasked_padding();
    if (!padding) return;
    fail(Category::data,
         "the rows of {} look padded with token {}, which the model would read as text\n"
         "Set data.{} to a dataset with 1 for tokens and 0 for padding, or to none if the rows are whole.",
         rows.tokens().where(), *padding, key);
  };
  if (!options.attention_mask) check(texts.front(), "attention_mask");
  if (texts.size() > 1 && !options.pair_attention_mask) check(texts.back(), "pair_attention_mask");
}

class TextDataset final : public Dataset {
 public:
  TextDataset(const TextSource& source, const DataNeeds& needs)
      : rules_{.needs = needs, .truncate = source.truncate} {
    TextFiles files;
    for (const std::string& path : expand_patterns(source.files))
      files.push_back(std::make_unique<TextFile>(path, source, rules_, open_files_));
    rules_.length =
        source.seq_len ? *source.seq_len : std::min(longest_text_of(files), source.options.most_tokens);
    if (std::ranges::all_of(files, [](const auto& file) { return file->samples() == 0; }))
      fail_without_texts(files, rules_.length);

    std::vector<FileReads> reads;
    for (auto& file : files) {
      if (file->samples() == 0) continue;
      adopt_records_of(*file);
      reads.push_back(file->reads());
      files_.add(std::move(file));
      activity::beat();
    }
    sources_ = {{.samples = files_.samples()}};
    shuffle_warning_ = plan_reads(reads, 1, open_files_);
    learn_special_tokens(source);
    files_.front().texts().front().check_labels_are_hidden();
    for (const auto& file : files_) {
      refuse_unmasked_padding(file->texts(), source.options);
      activity::beat();
    }
  }

  SampleFormat format() const override {
    using enum DataNeeds::Targets;
    const DataNeeds& needs = rules_.needs;
    return {.inputs = {DType::i32, {texts_in_a_sample(), rules_.length}},
            .targets = needs.targets == tokens   ? TensorSpec{DType::i32, {rules_.length}}
                       : needs.targets == label  ? TensorSpec{DType::i32, {}}
                       : needs.targets == values ? TensorSpec{DType::f32, {needs.outputs}}
                                                 : TensorSpec{DType::i32, {0}},
            .has_token_types = has_token_types_};
  }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> draw) const override {
    const SampleFormat shapes = format();
    expect(std::ssize(inputs) == shapes.input_words() && std::ssize(targets) == shapes.target_words(),
           "the buffers hold one sample");
    const std::span<int32_t> tokens = inputs.first(shapes.inputs.elements());
    const std::span<int32_t> types = inputs.subspan(tokens.size());
    std::ranges::fill(tokens, kNoToken);
    std::ranges::fill(types, 0);
    std::ranges::fill(targets, kNoTarget);

    const auto [file, row] = files_.locate(sample);
    std::unique_lock lock(mutex_);
    const int64_t length = file.read(row, tokens, types, targets);
    lock.unlock();
    if (masking_) masking_->apply(tokens.first(length), targets, sample, draw);
  }

  std::string description() const override {
    return fmt::format("{} of {}{}{} tokens in {}", count_of_samples(samples()),
                       texts_in_a_sample() > 1 ? "two texts of " : "",
                       files_.front().texts().front().is_stream() ? "" : "up to ", rules_.length,
                       files_.description());
  }

  void warn_if_slow_to_shuffle() const override {
    if (!shuffle_warning_.empty()) std::call_once(warned_, warn, shuffle_warning_);
  }

  const std::vector<MixedSource>& sources() const override { return sources_; }
  std::optional<std::string> tokenizer() const override { return tokenizer_; }
  const std::string& first_file() const override {
    return tokenizer_ ? tokenizer_file_ : files_.front().path();
  }

 private:
  int64_t texts_in_a_sample() const { return std::ssize(files_.front().texts()); }

  void adopt_records_of(TextFile& file) {
    for (const TextRows& rows : file.texts()) {
      rows.check_length();
      has_token_types_ = has_token_types_ || rows.has_types();
      if (const auto& identity = rows.attributes().tokenizer) adopt_tokenizer(*identity, file.path());
    }
  }

  void adopt_tokenizer(const std::string& identity, const std::string& path) {
    if (!tokenizer_) {
      tokenizer_ = identity;
      tokenizer_file_ = path;
    }
    check_tokenizers(tokenizer_file_, tokenizer_, path, identity);
  }

  void learn_special_tokens(const TextSource& source) {
    const bool masks = masks_tokens(source, rules_.needs);
    if (!masks && !source.truncate) return;
    const SpecialTokens special = special_tokens_of(source, first_file());
    rules_.special_tokens = special.all;
    if (masks) masking_ = masking_of(source.options, special, rules_.needs.vocabulary, first_file());
  }

  TextRules rules_;
  OpenFiles open_files_;
  FileSequence<TextFile> files_;  // Only those that hold a sample.
  std::vector<MixedSource> sources_;
  std::optional<TokenMasking> masking_;
  bool has_token_types_ = false;
  std::optional<std::string> tokenizer_;
  std::string tokenizer_file_;
  std::string shuffle_warning_;

  mutable std::mutex mutex_;
  mutable std::once_flag warned_;
};

}  // namespace

std::unique_ptr<Dataset> open_texts(const TextSource& source, const DataNeeds& needs) {
  expect(needs.inputs == DataNeeds::Inputs::text ||
             (needs.inputs == DataNeeds::Inputs::text_pair && needs.targets != DataNeeds::Targets::tokens),
         "the model reads one text, or two without a target for each token");
  check_text_options(source, needs);
  return std::make_unique<TextDataset>(source, needs);
}

}  // namespace lockstep
