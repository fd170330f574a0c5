// How TextRows are opened and checked. text_rows_samples.cpp reads them.

#include <algorithm>

#include <lockstep/data/datasets/tokens/text_rows.h>
#include <lockstep/data/datasets/tokens/token_checks.h>

namespace lockstep {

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
  check_vocabulary(attributes_, *tokens_, labels_.get(), rules_.needs.vocabulary);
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
  check_token_shapes(*tokens_, arrays());
  const DataNeeds& needs = rules_.needs;
  if (is_stream() &&
      (needs.inputs == DataNeeds::Inputs::text_pair || needs.targets == DataNeeds::Targets::label ||
       needs.targets == DataNeeds::Targets::values)) {
    fail(Category::data,
         "{} is a stream of tokens, but this task needs a row for each text\n"
         "`lockstep prepare sentences` writes such rows.",
         tokens_->where());
  }
}

int64_t TextRows::own_length() const {
  return std::max<int64_t>(longest_row_of(*tokens_, attributes_), 1);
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
