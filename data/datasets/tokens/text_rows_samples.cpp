// How TextRows turn stored rows into texts.

#include <algorithm>

#include <lockstep/data/datasets/tokens/text_rows.h>
#include <lockstep/data/datasets/tokens/token_checks.h>

namespace lockstep {
namespace {

constexpr int64_t kTextsSearched = 64;

// Masking leaves one chosen token in ten as it is, so this many labels do not all equal theirs by chance.
constexpr int64_t kTellingTextLabels = 16;

}  // namespace

int64_t TextRows::read(int64_t sample, std::span<int32_t> tokens, std::span<int32_t> types,
                       std::span<int32_t> labels) {
  const std::vector<int64_t> ids = fetch(*tokens_, sample);
  const auto beside = [&](Hdf5Array& array) { return fetch_beside_tokens(array, sample, ids.size()); };
  const int64_t stored = mask_ ? length_under_mask(sample, beside(*mask_)) : std::ssize(ids);
  if (stored == 0) {
    fail(Category::data, "sample {} of {} is an empty text{}\nAn encoder needs at least one token.", sample,
         tokens_->where(), ids.empty() ? "" : ": its attention mask is all 0");
  }
  if (stored > rules_.length && !rules_.truncate) fail_too_long(stored, fmt::format("row {}", sample));

  const int64_t length = std::min(stored, rules_.length);
  const bool keeps_last = length > 1 && std::ranges::binary_search(rules_.special_tokens, ids[stored - 1]);
  const auto copy = [&](const std::vector<int64_t>& values, std::span<int32_t> output, const auto& check) {
    for (int64_t position = 0; position < length; ++position) {
      const int64_t index = keeps_last && position == length - 1 ? stored - 1 : position;
      check(values[index], index);
      output[position] = static_cast<int32_t>(values[index]);
    }
  };
  const int64_t vocabulary = rules_.needs.vocabulary;
  copy(ids, tokens, [&](int64_t token, int64_t index) {
    if (token >= 0 && token < vocabulary) return;
    fail(Category::data, "token {} is outside the vocabulary of {}\nin {}\n{}", token, vocabulary,
         where(*tokens_, sample, index),
         token < 0 ? "If it is padding, the file needs an attention mask."
                   : "Was the file made with another tokenizer?");
  });
  if (types_) {
    copy(beside(*types_), types, [&](int64_t type, int64_t index) {
      if (type >= 0 && type < rules_.needs.token_types) return;
      fail(Category::data,
           "token type {} is outside the model's {}\nin {}\nSet data.token_types to none to read none.", type,
           rules_.needs.token_types, where(*types_, sample, index));
    });
  }
  if (labels_) {
    copy(beside(*labels_), labels, [&](int64_t label, int64_t index) {
      if (label == kNoTarget || (label >= 0 && label < vocabulary)) return;
      fail(Category::data, "target {} is outside the vocabulary of {}\nin {}\nOnly {} means no loss.", label,
           vocabulary, where(*labels_, sample, index), kNoTarget);
    });
  }
  return length;
}

int64_t TextRows::length_under_mask(int64_t sample, std::span<const int64_t> mask) const {
  const int64_t length = std::ranges::find_if(mask, [](int64_t flag) { return flag != 1; }) - mask.begin();
  for (int64_t index = length; index < std::ssize(mask); ++index) {
    if (mask[index] == 0) continue;
    const std::string place = where(*mask_, sample, index);
    if (mask[index] != 1) {
      fail(Category::data, "the attention mask holds {}, where 0 or 1 was expected\nin {}", mask[index],
           place);
    }
    fail(Category::data,
         "the attention mask {}, where 1 for each token and then 0 for padding was expected\nin {}\n{}",
         length == 0 ? "has padding on the left" : "has a hole", place,
         length == 0 ? "Tokenize with padding_side=\"right\"; or if 1 marks padding, invert the mask."
                     : "A mask of the tokens that carry loss is no attention mask.");
  }
  return length;
}

std::string TextRows::where(const Hdf5Array& array, int64_t sample, int64_t index) const {
  return is_varying() ? array.where(sample, index) : array.where(sample * stride() + index);
}

std::vector<int64_t> TextRows::fetch(Hdf5Array& array, int64_t sample) const {
  std::vector<int64_t> values;
  if (is_varying()) {
    array.read_row(sample, values);
  } else {
    values.resize(stride());
    array.read(sample * stride(), values);
  }
  return values;
}

std::vector<int64_t> TextRows::fetch_beside_tokens(Hdf5Array& array, int64_t sample, size_t tokens) const {
  std::vector<int64_t> values = fetch(array, sample);
  if (values.size() != tokens) {
    fail(Category::data, "row {} of {} has {} elements, where the tokens' {} were expected", sample,
         array.where(), values.size(), tokens);
  }
  return values;
}

// Files for causal models often have such labels, and the model would learn to copy without complaint.
void TextRows::check_labels_are_hidden() {
  if (!labels_) return;
  int64_t visible = 0;
  for (int64_t sample = 0; sample < std::min(samples(), kTextsSearched); ++sample) {
    const std::vector<int64_t> ids = fetch(*tokens_, sample);
    const std::vector<int64_t> labels = fetch_beside_tokens(*labels_, sample, ids.size());
    for (size_t index = 0; index < ids.size(); ++index) {
      if (labels[index] == kNoTarget) continue;
      if (labels[index] != ids[index]) return;
      ++visible;
    }
  }
  if (visible < kTellingTextLabels) return;
  fail(Category::data,
       "each target in {} is the token at its own place, so the inputs are not masked\n"
       "The model would learn to copy its input. Leave data.targets out to have them masked.",
       labels_->where());
}

std::optional<int64_t> TextRows::unmasked_padding() {
  return mask_ ? std::nullopt : apparent_padding(*tokens_, rules_.needs.padding);
}

}  // namespace lockstep
