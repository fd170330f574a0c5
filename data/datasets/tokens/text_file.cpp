#include <algorithm>

#include <lockstep/data/datasets/sample_array.h>
#include <lockstep/data/datasets/tokens/text_file.h>
#include <lockstep/data/format/prepared_format.h>

namespace lockstep {
namespace {

int64_t length_under_mask(const TokenRows& rows, int64_t sample, std::span<const int64_t> mask) {
  const int64_t length = std::ranges::find_if(mask, [](int64_t flag) { return flag != 1; }) - mask.begin();
  for (int64_t index = length; index < std::ssize(mask); ++index) {
    if (mask[index] == 0) continue;
    const std::string place = rows.where(*rows.mask(), sample, index);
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

}  // namespace

TextFile::TextFile(hid_t file, std::string path, const TextSource& source, const DataNeeds& needs,
                   OpenFiles& files)
    : path_(std::move(path)), token_types_(needs.token_types) {
  const auto chosen = [&](const std::optional<std::string>& given,
                          const char* usual = nullptr) -> std::optional<std::string> {
    if (given) return *given == kNoTextDataset ? std::nullopt : given;
    if (usual != nullptr && H5Lexists(file, usual, H5P_DEFAULT) > 0) return usual;
    return std::nullopt;
  };
  const bool has_pairs = needs.inputs == DataNeeds::Inputs::text_pair;
  const bool has_labels =
      needs.targets == DataNeeds::Targets::label || needs.targets == DataNeeds::Targets::values;
  const auto add_texts = [&](const TokenRows::Names& names) {
    const TokenRows& rows = texts_.emplace_back(file, path_, names, needs.vocabulary, files);
    if (rows.form() != TokenRows::Form::stream || (!has_pairs && !has_labels)) return;
    fail(Category::data,
         "{} is a stream of tokens, but this task needs a row for each text\n"
         "`lockstep prepare sentences` writes such rows.",
         rows.tokens().where());
  };
  const TextOptions& options = source.options;
  add_texts({.tokens = source.inputs,
             .labels = needs.targets == DataNeeds::Targets::tokens ? chosen(source.targets) : std::nullopt,
             .mask = chosen(options.attention_mask, "attention_mask"),
             .types = chosen(options.token_types, kTokenTypesDataset)});

  if (has_pairs) {
    const std::optional<std::string> pairs = chosen(options.pairs, kPairsDataset);
    if (!pairs) {
      fail(Category::data,
           "{} has no dataset /{}, and this task needs a second text for each row\n"
           "Name its dataset with data.pairs, or give `lockstep prepare sentences` its field with --pair.\n"
           "To train a classifier, set model.num_labels.",
           path_, kPairsDataset);
    }
    add_texts({.tokens = *pairs, .mask = chosen(options.pair_attention_mask, "pair_attention_mask")});
    if (const auto negatives = chosen(options.negatives, kNegativesDataset);
        negatives && needs.takes_negatives)
      add_texts({.tokens = *negatives, .mask = chosen({}, "negative_attention_mask")});
    for (const TokenRows& rows : texts_) {
      if (rows.rows() == samples()) continue;
      fail(Category::data, "{} has {} rows, but {} has {}", rows.tokens().where(), rows.rows(),
           texts_.front().tokens().where(), samples());
    }
  }
  if (has_labels) {
    labels_.emplace(path_, LabelOptions{source.targets.value_or("labels"), source.label_offset}, samples(),
                    needs, files);
  }
}

void TextFile::cut(int64_t length, bool truncate) {
  for (TokenRows& rows : texts_) {
    rows.cut({.seq_len = length, .truncate = truncate});
    // Under a mask, a wide row may hold a short text.
    if (rows.rows() > 0 && rows.mask() == nullptr) rows.check_longest_row();
  }
}

FileReads TextFile::reads() const {
  FileReads reads;
  for (const TokenRows& rows : texts_) std::ranges::copy(rows.reads(), std::back_inserter(reads));
  if (labels_) reads.push_back(labels_->array().reads());
  return reads;
}

std::string TextFile::why_empty() const {
  const TokenRows& rows = texts_.front();
  return fmt::format("{}: {} has shape {}",
                     is_stream() ? fmt::format(" of {} tokens", rows.sample_length()) : "",
                     rows.tokens().where(), to_string(rows.tokens().layout().shape));
}

// Files for causal models often have such labels, and the model would learn to copy without complaint.
void TextFile::check_labels_are_hidden() const {
  if (!texts_.front().labels_copy_tokens(0)) return;
  fail(Category::data,
       "each target in {} is the token at its own place, so the inputs are not masked\n"
       "The model would learn to copy its input. Leave data.targets out to have them masked.",
       texts_.front().labels()->where());
}

void TextFile::check_padding(const TextOptions& options, std::optional<int64_t> padding_token) const {
  const auto check = [&](const TokenRows& rows, std::string_view key) {
    if (rows.mask() != nullptr) return;
    const std::optional<int64_t> padding = apparent_padding(rows.tokens(), padding_token);
    if (!padding) return;
    fail(Category::data,
         "the rows of {} look padded with token {}, which the model would read as text\n"
         "Set data.{} to a dataset with 1 for tokens and 0 for padding, or to none if the rows are whole.",
         rows.tokens().where(), *padding, key);
  };
  if (!options.attention_mask) check(texts_.front(), "attention_mask");
  if (texts_.size() > 1 && !options.pair_attention_mask) check(texts_[1], "pair_attention_mask");
  if (texts_.size() > 2 && !options.pair_attention_mask) check(texts_[2], "pair_attention_mask");
}

int64_t TextFile::read(int64_t sample, std::span<const int32_t> special, std::span<int32_t> tokens,
                       std::span<int32_t> types, std::span<int32_t> targets) {
  const int64_t length = read_text(texts_.front(), sample, special, tokens, types, targets);
  for (size_t text = 1; text < texts_.size(); ++text)
    read_text(texts_[text], sample, special, tokens.subspan(text * tokens.size() / texts_.size()), {}, {});
  if (labels_) labels_->read(sample, targets);
  return length;
}

int64_t TextFile::read_text(const TokenRows& rows, int64_t sample, std::span<const int32_t> special,
                            std::span<int32_t> tokens, std::span<int32_t> types,
                            std::span<int32_t> labels) const {
  std::vector<int64_t> ids;
  std::vector<int64_t> other;
  rows.read(rows.tokens(), sample, ids);
  const auto beside = [&](Hdf5Array* array) {
    rows.read_beside(*array, sample, other, std::ssize(ids));
    return std::span(other);
  };
  const int64_t stored =
      rows.mask() != nullptr ? length_under_mask(rows, sample, beside(rows.mask())) : std::ssize(ids);
  if (stored == 0) {
    fail(Category::data, "sample {} of {} is an empty text{}\nAn encoder needs at least one token.", sample,
         rows.tokens().where(), ids.empty() ? "" : ": its attention mask is all 0");
  }
  rows.check_length(sample, stored);

  const int64_t length = std::min(stored, rows.sample_length());
  const bool keeps_last = length > 1 && std::ranges::binary_search(special, ids[stored - 1]);
  const auto copy = [&](std::span<const int64_t> values, std::span<int32_t> output, const auto& checked) {
    for (int64_t position = 0; position < length; ++position) {
      const int64_t index = keeps_last && position == length - 1 ? stored - 1 : position;
      output[position] = checked(values[index], index);
    }
  };
  copy(ids, tokens, [&](int64_t token, int64_t index) {
    return rows.checked_token(token, sample, index, "If it is padding, the file needs an attention mask.");
  });
  if (rows.types() != nullptr) {
    copy(beside(rows.types()), types, [&](int64_t type, int64_t index) {
      if (type >= 0 && type < token_types_) return static_cast<int32_t>(type);
      fail(Category::data,
           "token type {} is outside the model's {}\nin {}\nSet data.token_types to none to read none.", type,
           token_types_, rows.where(*rows.types(), sample, index));
    });
  }
  if (rows.labels() != nullptr) {
    copy(beside(rows.labels()), labels,
         [&](int64_t label, int64_t index) { return rows.checked_label(label, sample, index); });
  }
  return length;
}

}  // namespace lockstep
