#include <algorithm>
#include <map>

#include <lockstep/data/datasets/tokens/token_rows.h>

namespace lockstep {
namespace {

constexpr int64_t kRowsSearched = 64;

std::string shape_of_array(const Hdf5Array& array) {
  const Hdf5Layout& layout = array.layout();
  return fmt::format("shape {}{}", to_string(layout.shape), layout.varying_rows ? " of varying rows" : "");
}

}  // namespace

TokenRows::TokenRows(hid_t file, const std::string& path, const Names& names, int64_t vocabulary,
                     OpenFiles& files)
    : vocabulary_(vocabulary),
      tokens_(std::make_unique<Hdf5Array>(file, path, names.tokens, files)),
      attributes_(TokenAttributes::of(open_hdf5_dataset(file, path, names.tokens), tokens_->where())) {
  const auto open = [&](const std::optional<std::string>& name) {
    return name ? std::make_unique<Hdf5Array>(file, path, *name, files) : nullptr;
  };
  labels_ = open(names.labels);
  mask_ = open(!names.mask && names.prepared_mask ? attributes_.mask : names.mask);
  types_ = open(names.types);
  check_shapes();
  check_vocabulary();

  const Hdf5Layout& layout = tokens_->layout();
  if (layout.varying_rows) {
    form_ = Form::varying_rows;
  } else if (layout.shape.size() == 2) {
    form_ = Form::equal_rows;
    width_ = stride_ = layout.shape[1];
  }
  if (form_ != Form::stream) rows_ = layout.shape[0];
}

std::vector<Hdf5Array*> TokenRows::arrays() const {
  std::vector<Hdf5Array*> present = {tokens_.get(), labels_.get(), mask_.get(), types_.get()};
  std::erase(present, nullptr);
  return present;
}

std::string TokenRows::describe_shape() const {
  return shape_of_array(*tokens_);
}

void TokenRows::check_shapes() const {
  const Hdf5Layout& wanted = tokens_->layout();
  if (wanted.shape.size() > (wanted.varying_rows ? 1U : 2U) ||
      (wanted.shape.size() == 2 && wanted.shape[1] == 0)) {
    fail(Category::data, "{} has {}, where a 1-D stream, 2-D rows or a list of varying rows was expected",
         tokens_->where(), describe_shape());
  }
  for (const Hdf5Array* array : arrays()) {
    if (array->is_packed()) {
      fail(Category::data,
           "{} has scale_factor, add_offset or _Unsigned, which tokens cannot have\nStore plain integers.",
           array->where());
    }
    if (array->layout().shape == wanted.shape && array->layout().varying_rows == wanted.varying_rows)
      continue;
    fail(Category::data, "{} has {}, where the inputs' {} was expected", array->where(),
         shape_of_array(*array), describe_shape());
  }
}

void TokenRows::check_vocabulary() const {
  if (attributes_.vocabulary && *attributes_.vocabulary > vocabulary_) {
    fail(Category::data,
         "{} was prepared for a vocabulary of {}, but the model's is {}\n"
         "Raise model.vocab_size, or prepare the file with the model's tokenizer.",
         tokens_->where(), *attributes_.vocabulary, vocabulary_);
  }
  for (Hdf5Array* array : {tokens_.get(), labels_.get()}) {
    if (array == nullptr) continue;
    for (const Hdf5Array* store : array->stores()) {
      const std::optional<int64_t> limit = store->layout().number.exact_up_to();
      if (!limit || *limit >= vocabulary_ - 1) continue;
      fail(Category::data,
           "{} holds floats that round whole numbers above {}, and the vocabulary is {}\n"
           "Write the tokens again as integers.",
           store->where(), *limit, vocabulary_);
    }
  }
}

int64_t TokenRows::longest_row() const {
  if (form_ == Form::equal_rows) return width_;
  if (form_ == Form::varying_rows && attributes_.longest_row) return *attributes_.longest_row;
  fail(Category::config, "data.seq_len is needed to {} in {}",
       form_ == Form::stream ? "cut samples from the token stream" : "pad the rows of varying length",
       tokens_->where());
}

void TokenRows::cut(const Cut& cut) {
  cut_ = cut;
  if (form_ != Form::stream) return;
  stride_ = cut.seq_len;
  width_ = sample_length();
  rows_ = std::max<int64_t>(tokens_->layout().shape[0] - cut.overlap, 0) / cut.seq_len;
}

FileReads TokenRows::reads(int64_t most) const {
  FileReads reads;
  for (Hdf5Array* array : arrays()) reads.push_back({array, std::min(width_, most)});
  return reads;
}

void TokenRows::read(Hdf5Array& array, int64_t row, std::vector<int64_t>& values, int64_t most) const {
  if (form_ == Form::varying_rows) return array.read_row(row, values);
  values.resize(std::min(width_, most));
  array.read(row * stride_, values);
}

void TokenRows::read_beside(Hdf5Array& array, int64_t row, std::vector<int64_t>& values,
                            int64_t tokens) const {
  read(array, row, values, tokens);
  if (std::ssize(values) == tokens) return;
  fail(Category::data, "row {} of {} has {} elements, where the inputs' {} were expected", row, array.where(),
       values.size(), tokens);
}

std::string TokenRows::where(const Hdf5Array& array, int64_t row, int64_t index) const {
  return form_ == Form::varying_rows ? array.where(row, index) : array.where(row * stride_ + index);
}

void TokenRows::check_longest_row() const {
  const bool vary = form_ == Form::varying_rows;
  const int64_t longest = vary ? attributes_.longest_row.value_or(0) : width_;
  if (longest > sample_length() && !cut_.truncate)
    fail_too_long(longest, vary ? "the longest row" : "each row");
}

void TokenRows::fail_too_long(int64_t length, const std::string& row) const {
  fail(Category::data,
       "{} of {} has {} tokens, but {}\n"
       "Set data.truncate to true to drop the ends of such rows, or start a run with a data.seq_len of {}.",
       row, tokens_->where(), length,
       cut_.overlap == 0
           ? fmt::format("data.seq_len is {}", cut_.seq_len)
           : fmt::format("with data.seq_len {} a sample holds {}", cut_.seq_len, sample_length()),
       length - cut_.overlap);
}

void TokenRows::fail_token(int64_t token, int64_t row, int64_t index, const char* if_negative) const {
  fail(Category::data, "token {} is outside the vocabulary of {}\nin {}\n{}", token, vocabulary_,
       where(*tokens_, row, index),
       token < 0 && if_negative != nullptr ? if_negative : "Was the file made with another tokenizer?");
}

void TokenRows::fail_label(int64_t label, int64_t row, int64_t index) const {
  fail(Category::data, "target {} is outside the vocabulary of {}\nin {}\nOnly {} means no loss.", label,
       vocabulary_, where(*labels_, row, index), kNoTarget);
}

bool TokenRows::labels_copy_tokens(int64_t offset, int64_t most, LabelFilter counts) const {
  constexpr int64_t kTellingLabels = 16;  // so many do not all match by chance
  if (!labels_) return false;
  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;
  std::vector<int64_t> mask;
  int64_t copies = 0;
  for (int64_t row = 0; row < std::min(rows_, kRowsSearched); ++row) {
    read(*tokens_, row, tokens, most);
    read_beside(*labels_, row, labels, std::ssize(tokens));
    mask.assign(tokens.size(), 1);
    if (mask_ && counts != nullptr) read_beside(*mask_, row, mask, std::ssize(tokens));
    for (size_t index = 0; index + offset < tokens.size(); ++index) {
      if (labels[index] == kNoTarget || (counts != nullptr && !counts(tokens, mask, index))) continue;
      if (labels[index] != tokens[index + offset]) return false;
      ++copies;
    }
  }
  return copies >= kTellingLabels;
}

std::optional<int64_t> apparent_padding(Hdf5Array& tokens, std::optional<int64_t> known) {
  // Prose seldom ends in so many of one token, and never in many rows.
  constexpr int64_t kTellingRepeats = 3;
  constexpr int64_t kRowsForEachPadded = 4;
  const Shape& shape = tokens.layout().shape;
  if (shape.size() != 2) return std::nullopt;
  const int64_t searched = std::min(shape[0], kRowsSearched);
  std::vector<int64_t> ids(shape[1]);
  std::map<int64_t, int64_t> rows_ending_in;
  for (int64_t index = 0; index < searched; ++index) {
    tokens.read(index * shape[0] / searched * shape[1], ids);
    const auto text_end =
        std::find_if(ids.rbegin(), ids.rend(), [&](int64_t id) { return id != ids.back(); });
    if (text_end == ids.rend()) continue;
    if (ids.back() == known) return known;
    if (text_end - ids.rbegin() < kTellingRepeats) continue;
    const int64_t padded = ++rows_ending_in[ids.back()];
    if (padded > 1 && padded * kRowsForEachPadded >= searched) return ids.back();
  }
  return std::nullopt;
}

}  // namespace lockstep
