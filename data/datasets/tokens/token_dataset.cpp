#include <algorithm>
#include <limits>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/tokens/cut_rows.h>
#include <lockstep/data/datasets/tokens/token_dataset.h>
#include <lockstep/data/datasets/tokens/token_file.h>
#include <lockstep/data/files/file_pattern.h>
#include <lockstep/data/hdf5/read_plan.h>

namespace lockstep {
namespace {

using FileList = std::vector<std::unique_ptr<TokenFile>>;

FileList open_source_files(const DataSource& source, OpenFiles& open_files) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  expect(source.vocabulary > 0 && source.vocabulary <= kLargest, "the vocabulary is a positive int32");
  if (source.files.empty()) fail(Category::config, "a data set needs at least one file");
  if (source.seq_len && (*source.seq_len < 1 || *source.seq_len > kLargest)) {
    fail(Category::config, "data.seq_len is {}, where 1 to {} was expected", *source.seq_len, kLargest);
  }
  FileList files;
  for (const std::string& path : expand_patterns(source.files)) {
    files.push_back(std::make_unique<TokenFile>(path, source, open_files));
  }
  return files;
}

std::vector<int64_t> shares_of_sources(const std::vector<DataSource>& sources) {
  std::vector<double> weights(sources.size());
  std::ranges::transform(sources, weights.begin(), &DataSource::weight);
  expect(!weights.empty() && std::ranges::min(weights) > 0, "there are sources, with positive weights");
  std::vector<int64_t> shares = shares_of(weights);
  if (const auto none = std::ranges::find(shares, 0); none != shares.end()) {
    const DataSource& source = sources[none - shares.begin()];
    fail(Category::config, "the source {} would never be read: its weight {} is too small beside {}",
         source.name, source.weight, std::ranges::max(weights));
  }
  return shares;
}

// Equal rows must all have it. Varying ones are padded to it, or else to the longest of them.
int64_t seq_len_of_rows(const std::vector<FileList>& sources) {
  const TokenFile* equal = nullptr;
  int64_t longest = 0;
  for (const FileList& files : sources) {
    for (const auto& file : files) {
      longest = std::max(longest, file->own_seq_len());
      if (file->form() != TokenFile::Form::equal_rows) continue;
      if (equal == nullptr) equal = file.get();
      if (file->own_seq_len() == equal->own_seq_len()) continue;
      fail(Category::data, "{} has rows of {} tokens, of which the model reads {}, but it reads {} in {}",
           file->tokens().where(), file->tokens().layout().shape[1], file->own_seq_len(),
           equal->own_seq_len(), equal->path());
    }
  }
  return equal != nullptr ? equal->own_seq_len() : longest;
}

[[noreturn]] void fail_without_samples(const DataSource& source, const FileList& files) {
  const TokenFile& first = *files.front();
  fail(Category::data, "{} has no sample: one takes {} tokens, and {} has shape {}{}",
       source.name.empty() ? "the data set" : "the source " + source.name, first.sample_length(),
       first.tokens().where(), to_string(first.tokens().layout().shape),
       files.size() > 1 ? "\nNo other file has enough either, and samples never span files." : "");
}

std::vector<FileReads> reads_of_tokens(const FileSequence<TokenFile>& files) {
  std::vector<FileReads> reads;
  for (const auto& file : files) {
    FileReads& of_file = reads.emplace_back();
    for (Hdf5Array* array : file->arrays()) of_file.push_back({array, file->sample_length()});
  }
  return reads;
}

// The tuned model is served with one template.
void check_chat_templates(const FileSequence<TokenFile>& files) {
  const TokenFile* first = nullptr;
  for (const auto& file : files) {
    if (!file->attributes().chat_template) continue;
    if (first == nullptr) first = file.get();
    if (file->attributes().chat_template == first->attributes().chat_template) continue;
    fail(Category::data, "{} and {} were made with different chat templates\nPrepare both with the same one.",
         first->path(), file->path());
  }
}

}  // namespace

TokenDataset::TokenDataset(const DataSource& source) : TokenDataset(std::vector{source}) {}

TokenDataset::TokenDataset(std::vector<DataSource> sources)
    : given_(std::move(sources)), open_files_(std::make_unique<OpenFiles>()) {
  const std::vector<int64_t> shares = shares_of_sources(given_);
  std::vector<FileList> files(given_.size());
  std::ranges::transform(given_, files.begin(),
                         [&](const DataSource& source) { return open_source_files(source, *open_files_); });
  const std::optional<int64_t> given_seq_len = given_.front().seq_len;
  seq_len_ = given_seq_len ? *given_seq_len : seq_len_of_rows(files);
  for (size_t index = 0; index < given_.size(); ++index) {
    add_source(given_[index], shares[index], std::move(files[index]));
  }

  shuffle_warning_ = plan_reads(reads_of_tokens(files_), std::ssize(sources_), *open_files_);
  const TokenFile& first = first_with_tokenizer();
  for (const auto& file : files_) {
    check_tokenizers(first.path(), first.attributes().tokenizer, file->path(), file->attributes().tokenizer);
    file->check_shift_of_targets();
    activity::beat();
  }
  check_chat_templates(files_);
}

TokenDataset::~TokenDataset() = default;

void TokenDataset::add_source(const DataSource& source, int64_t share, Files files) {
  for (const auto& file : files) file->cut_samples(seq_len_);
  const auto is_empty = [](const auto& file) { return file->samples() == 0; };
  if (std::ranges::all_of(files, is_empty)) fail_without_samples(source, files);
  std::erase_if(files, is_empty);

  const int64_t first = files_.samples();
  for (auto& file : files) files_.add(std::move(file));
  sources_.push_back(
      {.name = source.name, .first = first, .samples = files_.samples() - first, .share = share});
}

const TokenFile& TokenDataset::first_with_tokenizer() const {
  // The tokenizer in a file of chats has the template that the model learns.
  return **std::ranges::max_element(files_, {}, [](const auto& file) {
    return std::pair(file->attributes().tokenizer.has_value(), file->attributes().has_chats());
  });
}

std::optional<std::string> TokenDataset::tokenizer() const {
  return first_with_tokenizer().attributes().tokenizer;
}

const std::string& TokenDataset::first_file() const {
  return first_with_tokenizer().path();
}

std::optional<int32_t> TokenDataset::end_of_text() const {
  std::set<int32_t> recorded;
  for (const auto& file : files_) {
    if (const auto token = file->attributes().end_of_text) recorded.insert(static_cast<int32_t>(*token));
  }
  return recorded.size() == 1 ? std::optional(*recorded.begin()) : std::nullopt;
}

std::set<int32_t> TokenDataset::ends_of_turns() const {
  std::set<int32_t> ends;
  for (const auto& file : files_)
    ends.insert(file->attributes().ends_of_turns.begin(), file->attributes().ends_of_turns.end());
  return ends;
}

bool TokenDataset::is_one_document(int64_t sample) const {
  return files_.locate(sample).first.attributes().has_chats();
}

void TokenDataset::check_truncation() const {
  const std::lock_guard lock(mutex_);
  for (const MixedSource& source : sources_) check_cut_rows(files_, source);
}

std::string TokenDataset::description() const {
  return fmt::format("{} of {} tokens in {}", count_of_samples(samples()), seq_len_,
                     mixture().value_or(files_.description()));
}

std::optional<std::string> TokenDataset::mixture() const {
  if (sources_.front().name.empty()) return std::nullopt;
  int64_t period = 0;
  for (const MixedSource& source : sources_) period += source.share;
  std::vector<std::string> parts(sources_.size());
  std::ranges::transform(sources_, parts.begin(), [&](const MixedSource& source) {
    return fmt::format("{} ({}) at {}/{}", source.name, count_of_samples(source.samples), source.share,
                       period);
  });
  return fmt::format("{}", fmt::join(parts, ", "));
}

void TokenDataset::read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                              std::optional<Draw> /*draw*/) const {
  expect(std::ssize(inputs) == seq_len_ && std::ssize(targets) == seq_len_, "the buffers hold one sample");
  const auto [file, row] = files_.locate(sample);
  const std::lock_guard lock(mutex_);
  file.read(row, values_, inputs, targets);
}

bool TokenDataset::is_dense() const {
  return std::ranges::all_of(files_, [](const auto& file) { return file->is_dense(); });
}

void TokenDataset::measure(int64_t sample, RowEnd end, std::span<int32_t> lengths) const {
  const auto [file, row] = files_.locate(sample);
  if (file.form() == TokenFile::Form::varying_rows) {
    const std::lock_guard lock(mutex_);
    lengths[0] = narrow<int32_t>(file.length_of(row, values_));
  } else if (file.is_dense() || file.form() == TokenFile::Form::stream) {
    lengths[0] = narrow<int32_t>(seq_len_);
  } else {
    Dataset::measure(sample, end, lengths);
  }
}

void TokenDataset::warn_if_slow_to_shuffle() const {
  if (!shuffle_warning_.empty()) std::call_once(warned_, warn, shuffle_warning_);
}

void check_same_tokenizer(const Dataset& first, const Dataset& second) {
  check_tokenizers(first.first_file(), first.tokenizer(), second.first_file(), second.tokenizer());
}

}  // namespace lockstep
