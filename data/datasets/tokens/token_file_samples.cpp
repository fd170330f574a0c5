// How a TokenFile turns stored rows into inputs and targets.

#include <algorithm>

#include <lockstep/data/datasets/tokens/token_file.h>

namespace lockstep {
namespace {

// So many labels do not all match the wrong token by chance. Prompts without loss may come first.
constexpr int64_t kTellingLabels = 16;
constexpr int64_t kMostSamplesSearched = 64;

}  // namespace

void TokenFile::read(int64_t sample, std::vector<int64_t>& values, std::span<int32_t> inputs,
                     std::span<int32_t> targets) {
  fetch(*tokens_, sample, values);
  if (std::ssize(values) > sample_length() && !source_.truncate) {
    fail_too_long(std::ssize(values), fmt::format("row {}", sample));
  }
  const int64_t length = std::min(std::ssize(values), sample_length());
  for (int64_t index = 0; index < length; ++index) {
    if (in_vocabulary(values[index])) continue;
    fail(Category::data,
         "token {} is outside the vocabulary of {}\nin {}\nWas the file made with another tokenizer?",
         values[index], source_.vocabulary, where(*tokens_, sample, index));
  }
  const auto copy_padded = [&](int64_t first, std::span<int32_t> output, int32_t padding) {
    const int64_t count = std::clamp<int64_t>(length - first, 0, seq_len_);
    for (int64_t index = 0; index < count; ++index)
      output[index] = static_cast<int32_t>(values[first + index]);
    std::ranges::fill(output.subspan(count), padding);
    return output.first(count);
  };
  copy_padded(0, inputs, kPadding);
  const std::span<int32_t> predicted = copy_padded(lookahead_, targets, kNoTarget);

  if (mask_) {
    fetch_beside_tokens(*mask_, sample, values);
    apply_mask(sample, values, predicted);
  }
  if (labels_) {
    fetch_beside_tokens(*labels_, sample, values);
    apply_labels(sample, values, predicted);
  }
}

int64_t TokenFile::length_of(int64_t sample, std::vector<int64_t>& values) const {
  fetch(*tokens_, sample, values);
  return std::clamp<int64_t>(std::ssize(values), 1, seq_len_);
}

bool TokenFile::loses_all_targets(int64_t sample) const {
  if (!source_.truncate || form() == Form::stream || (!mask_ && !labels_)) return false;
  const auto whole_row = [&](Hdf5Array* array) {
    std::vector<int64_t> values(array != nullptr ? stride_ : 0);
    if (array != nullptr && form() == Form::varying_rows) array->read_row(sample, values);
    if (array != nullptr && form() == Form::equal_rows) array->read(sample * stride_, values);
    return values;
  };
  const std::vector<int64_t> mask = whole_row(mask_.get());
  const std::vector<int64_t> labels = whole_row(labels_.get());
  for (int64_t index = lookahead_; index < std::max(std::ssize(mask), std::ssize(labels)); ++index) {
    const bool is_masked = index < std::ssize(mask) && mask[index] == 0;
    const bool is_unlabelled = index < std::ssize(labels) && labels[index] == kNoTarget;
    if (!is_masked && !is_unlabelled) return index >= sample_length();
  }
  return false;
}

std::string TokenFile::where(const Hdf5Array& array, int64_t sample, int64_t index) const {
  return form() == Form::varying_rows ? array.where(sample, index) : array.where(sample * stride_ + index);
}

void TokenFile::fetch(Hdf5Array& array, int64_t sample, std::vector<int64_t>& values) const {
  if (form() == Form::varying_rows) {
    array.read_row(sample, values);
  } else {
    values.resize(sample_length());
    array.read(sample * stride_, values);
  }
}

// `values` holds a row as long as that of the tokens, and must do so afterwards.
void TokenFile::fetch_beside_tokens(Hdf5Array& array, int64_t sample, std::vector<int64_t>& values) const {
  const size_t tokens = values.size();
  fetch(array, sample, values);
  if (values.size() == tokens) return;
  fail(Category::data, "row {} of {} has {} elements, where the inputs' {} were expected", sample,
       array.where(), values.size(), tokens);
}

void TokenFile::apply_mask(int64_t sample, std::span<const int64_t> mask, std::span<int32_t> targets) const {
  for (int64_t position = 0; position < std::ssize(targets); ++position) {
    const int64_t flag = mask[position + lookahead_];
    if (flag == 0) {
      targets[position] = kNoTarget;
    } else if (flag != 1) {
      fail(Category::data, "the mask holds {}, where 0 or 1 was expected\nin {}", flag,
           where(*mask_, sample, position + lookahead_));
    }
  }
}

void TokenFile::apply_labels(int64_t sample, std::span<const int64_t> labels,
                             std::span<int32_t> targets) const {
  for (int64_t position = 0; position < std::ssize(targets); ++position) {
    if (targets[position] == kNoTarget) continue;
    const int64_t label = labels[position + lookahead_];
    if (label != kNoTarget && !in_vocabulary(label)) {
      fail(Category::data, "target {} is outside the vocabulary of {}\nin {}\nOnly {} means no loss.", label,
           source_.vocabulary, where(*labels_, sample, position + lookahead_), kNoTarget);
    }
    targets[position] = static_cast<int32_t>(label);
  }
}

// Both mistakes train without complaint: one learns the token after next, and the other learns to copy.
void TokenFile::check_shift_of_targets() {
  if (!labels_ || source_.targets_shifted == false) return;
  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;
  std::vector<int64_t> mask;
  int64_t misplaced = 0;
  for (int64_t sample = 0; sample < std::min(samples_, kMostSamplesSearched); ++sample) {
    fetch(*tokens_, sample, tokens);
    labels.resize(tokens.size());
    fetch_beside_tokens(*labels_, sample, labels);
    mask.assign(tokens.size(), 1);
    if (mask_) fetch_beside_tokens(*mask_, sample, mask);
    for (size_t index = 0; index + 1 < tokens.size(); ++index) {
      if (labels[index] == kNoTarget || mask[index] == 0 || tokens[index] == tokens[index + 1]) continue;
      if (labels[index] != tokens[index + lookahead_]) return;
      ++misplaced;
    }
  }
  if (misplaced < kTellingLabels) return;
  if (lookahead_ == 0) {
    fail(Category::data,
         "data.targets_shifted is true, but each target in {} is the token at its own place\n"
         "The model would learn to copy its input. Leave data.targets_shifted out.",
         labels_->where());
  }
  fail(Category::data,
       "each target in {} is the next token, so the file's writer has already shifted them\n"
       "Set data.targets_shifted to true. Set it to false to shift them a second time.",
       labels_->where());
}

}  // namespace lockstep
