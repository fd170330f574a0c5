// How TextRows are opened and checked. text_rows_samples.cpp reads them.

#include <algorithm>

#include <lockstep/data/text_rows.h>

namespace lockstep {
namespace {

std::string shape_of_texts(const Hdf5Array& array) {
  const Hdf5Layout& layout = array.layout();
  return fmt::format("shape {}{}", to_string(layout.shape), layout.varying_rows ? " of varying rows" : "");
}

}  // namespace

TextRows::TextRows(hid_t file, const std::string& path, const TextDatasets& names, const TextRules& rules,
                   OpenFiles& files)
    : rules_(rules) {
  const auto array = [&](const std::optional<std::string>& name) {
    return name ? std::make_unique<Hdf5Array>(file, path, *name, files) : nullptr;
  };
  tokens_ = array(names.tokens);
  attributes_ = TokenAttributes::of(open_hdf5_dataset(file, path, names.tokens), tokens_->where());
  mask_ = array(names.mask);
  types_ = array(names.types);
  labels_ = array(names.labels);
  check_shapes();
  check_vocabulary();
}

std::vector<Hdf5Array*> TextRows::arrays() const {
  std::vector<Hdf5Array*> present = {tokens_.get(), mask_.get(), types_.get(), labels_.get()};
  std::erase(present, nullptr);
  return present;
}

int64_t TextRows::stride() const {
  if (is_varying()) return 1;
  return is_stream() ? rules_.length : tokens_->layout().shape[1];
}

void TextRows::check_shapes() const {
  const Shape& shape = tokens_->layout().shape;
  if (shape.size() > (is_varying() ? 1U : 2U) || (shape.size() == 2 && shape[1] == 0)) {
    fail(Category::data, "{} has {}, where a 1-D stream, 2-D rows or a list of varying rows was expected",
         tokens_->where(), shape_of_texts(*tokens_));
  }
  const DataNeeds& needs = rules_.needs;
  if (is_stream() &&
      (needs.inputs == DataNeeds::Inputs::text_pair || needs.targets == DataNeeds::Targets::label ||
       needs.targets == DataNeeds::Targets::values)) {
    fail(Category::data,
         "{} is a stream of tokens, but this task needs a row for each text\n"
         "`lockstep prepare sentences` writes such rows.",
         tokens_->where());
  }
  for (const Hdf5Array* array : arrays()) {
    if (array->layout().shape == shape && array->layout().varying_rows == is_varying()) continue;
    fail(Category::data, "{} has {}, where the tokens' {} was expected", array->where(),
         shape_of_texts(*array), shape_of_texts(*tokens_));
  }
}

void TextRows::check_vocabulary() const {
  const int64_t vocabulary = rules_.needs.vocabulary;
  if (attributes_.vocabulary && *attributes_.vocabulary > vocabulary) {
    fail(Category::data,
         "{} was prepared for a vocabulary of {}, but the model's is {}\n"
         "Raise model.vocab_size, or prepare the file with the model's tokenizer.",
         tokens_->where(), *attributes_.vocabulary, vocabulary);
  }
  for (Hdf5Array* array : {tokens_.get(), labels_.get()}) {
    if (array == nullptr) continue;
    for (const Hdf5Array* store : array->stores()) {
      const std::optional<int64_t> limit = store->layout().number.exact_up_to();
      if (!limit || *limit >= vocabulary - 1) continue;
      fail(Category::data,
           "{} holds floats that round whole numbers above {}, and the vocabulary is {}\n"
           "Write the tokens again as integers.",
           store->where(), *limit, vocabulary);
    }
  }
}

int64_t TextRows::own_length() const {
  if (is_stream()) {
    fail(Category::config, "data.seq_len is needed to cut samples from the token stream in {}",
         tokens_->where());
  }
  if (!is_varying()) return stride();
  if (!attributes_.longest_row) {
    fail(Category::config, "data.seq_len is needed to pad the rows of varying length in {}",
         tokens_->where());
  }
  return std::max<int64_t>(*attributes_.longest_row, 1);
}

void TextRows::check_length() const {
  if (rules_.truncate || mask_) return;  // Under a mask, a wide row may hold a short text.
  const int64_t longest = is_varying() ? attributes_.longest_row.value_or(0) : stride();
  if (longest > rules_.length) fail_too_long(longest, is_varying() ? "the longest row" : "each row");
}

void TextRows::fail_too_long(int64_t length, const std::string& row) const {
  fail(Category::data,
       "{} of {} has {} tokens, but data.seq_len is {}\n"
       "Set data.truncate to true to drop the ends of such rows, or start a run with a data.seq_len of {}.",
       row, tokens_->where(), length, rules_.length, length);
}

}  // namespace lockstep
