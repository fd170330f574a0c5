#include <algorithm>
#include <limits>

#include <lockstep/core/log.h>
#include <lockstep/data/file_pattern.h>
#include <lockstep/data/read_plan.h>
#include <lockstep/data/token_dataset.h>
#include <lockstep/data/token_file.h>

namespace lockstep {
namespace {

void check_source(const DataSource& source) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  expect(source.vocabulary > 0 && source.vocabulary <= kLargest, "the vocabulary is a positive int32");
  if (source.files.empty()) fail(Category::config, "a data set needs at least one file");
  if (source.seq_len && (*source.seq_len < 1 || *source.seq_len > kLargest)) {
    fail(Category::config, "data.seq_len is {}, where 1 to {} was expected", *source.seq_len, kLargest);
  }
}

[[noreturn]] void fail_without_samples(const TokenFile& first, size_t file_count) {
  fail(Category::data, "the data set has no sample: one takes {} tokens, and {} has shape {}{}",
       first.seq_len() + 1, first.tokens().where(), to_string(first.tokens().layout().shape),
       file_count > 1 ? "\nNo other file has enough either, and samples never span files." : "");
}

}  // namespace

TokenDataset::TokenDataset(const DataSource& source) {
  check_source(source);
  for (const std::string& path : expand_patterns(source.files)) {
    const TokenFile& file = *files_.emplace_back(std::make_unique<TokenFile>(path, source));
    const TokenFile& first = *files_.front();
    if (file.seq_len() != first.seq_len()) {
      fail(Category::data, "{} has rows of {} tokens, where {} were expected as in {}", file.tokens().where(),
           file.seq_len() + 1, first.seq_len() + 1, first.path());
    }
  }
  const auto is_empty = [](const auto& file) { return file->samples() == 0; };
  if (std::ranges::all_of(files_, is_empty)) fail_without_samples(*files_.front(), files_.size());
  std::erase_if(files_, is_empty);

  int64_t total = 0;
  for (const auto& file : files_) ends_.push_back(total += file->samples());
  seq_len_ = files_.front()->seq_len();
  values_.resize(seq_len_ + 1);

  const ReadPlan plan = plan_reads(files_);
  open_files_.resize(plan.open_files);
  shuffle_warning_ = plan.shuffle_warning;
}

TokenDataset::~TokenDataset() = default;

std::string TokenDataset::description() const {
  return fmt::format("{} sample{} of {} tokens in {}", samples(), samples() == 1 ? "" : "s", seq_len_,
                     files_.size() == 1 ? files_.front()->path() : fmt::format("{} files", files_.size()));
}

void TokenDataset::read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const {
  expect(sample >= 0 && sample < samples(), "the sample is in the data set");
  expect(std::ssize(inputs) == seq_len_ && std::ssize(targets) == seq_len_, "the buffers hold one sample");
  const auto end = std::ranges::upper_bound(ends_, sample);
  TokenFile& file = *files_[end - ends_.begin()];

  const std::lock_guard lock(mutex_);
  if (!file.is_open()) {
    make_room_for(file);
    file.open();
  }
  file.read(sample - (*end - file.samples()), values_, inputs, targets);
}

void TokenDataset::make_room_for(TokenFile& file) const {
  if (TokenFile* evicted = std::exchange(open_files_[oldest_], &file)) evicted->close();
  oldest_ = (oldest_ + 1) % open_files_.size();
}

void TokenDataset::warn_if_slow_to_shuffle() const {
  if (!shuffle_warning_.empty()) std::call_once(warned_, warn, shuffle_warning_);
}

}  // namespace lockstep
