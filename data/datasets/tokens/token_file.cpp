// How a TokenFile is opened and checked. token_file_samples.cpp reads it.

#include <algorithm>

#include <lockstep/data/datasets/tokens/token_checks.h>
#include <lockstep/data/datasets/tokens/token_file.h>

namespace lockstep {

TokenFile::TokenFile(std::string path, const DataSource& source, OpenFiles& files)
    : path_(std::move(path)),
      source_(source),
      lookahead_(!source.targets.empty() && source.targets_shifted.value_or(false) ? 0 : 1) {
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(files.at(path_).path());
  const auto array = [&](const std::string& name) {
    return std::make_unique<Hdf5Array>(file, path_, name, files);
  };
  tokens_ = array(source.inputs);
  attributes_ = TokenAttributes::of(open_hdf5_dataset(file, path_, source.inputs), tokens_->where());
  if (!source.targets.empty()) labels_ = array(source.targets);
  if (!source.mask.empty()) {
    mask_ = array(source.mask);
  } else if (source.prepared_mask && attributes_.mask) {
    mask_ = array(*attributes_.mask);
  }
  check_shapes();
  check_vocabulary(attributes_, *tokens_, labels_.get(), source_.vocabulary);
}

std::vector<Hdf5Array*> TokenFile::arrays() const {
  std::vector<Hdf5Array*> present = {tokens_.get(), labels_.get(), mask_.get()};
  std::erase(present, nullptr);
  return present;
}

TokenFile::Form TokenFile::form() const {
  if (tokens_->layout().varying_rows) return Form::varying_rows;
  return tokens_->layout().shape.size() == 1 ? Form::stream : Form::equal_rows;
}

void TokenFile::check_shapes() const {
  check_token_shapes(*tokens_, arrays());
  if (form() == Form::equal_rows && tokens_->layout().shape[1] <= lookahead_) {
    fail(Category::data, "{} has {}, but a row needs at least 2 tokens: one to read and one to predict",
         tokens_->where(), describe_shape(*tokens_));
  }
}

int64_t TokenFile::own_seq_len() const {
  return std::max<int64_t>(longest_row_of(*tokens_, attributes_) - lookahead_, 1);
}

void TokenFile::cut_samples(int64_t seq_len) {
  const Shape& shape = tokens_->layout().shape;
  seq_len_ = seq_len;
  if (form() == Form::stream) {
    stride_ = seq_len;
    samples_ = std::max<int64_t>(shape[0] - lookahead_, 0) / seq_len;
    return;
  }
  samples_ = shape[0];
  if (form() == Form::varying_rows) {
    const int64_t longest = attributes_.longest_row.value_or(0);
    if (longest > sample_length() && !source_.truncate) fail_too_long(longest, "the longest row");
    return;
  }
  stride_ = shape[1];
  if (stride_ == sample_length() || (stride_ > sample_length() && source_.truncate)) return;
  fail(Category::config,
       "data.seq_len is {}, but {} has rows of {} tokens, of which the model reads {}\n"
       "Set data.seq_len to {}, or leave it out.{}",
       seq_len, tokens_->where(), stride_, own_seq_len(), own_seq_len(),
       stride_ > sample_length() ? " With data.truncate, rows lose their ends instead." : "");
}

void TokenFile::fail_too_long(int64_t length, const std::string& row) const {
  fail(Category::data,
       "{} of {} has {} tokens, but with data.seq_len {} a sample holds {}\n"
       "Set data.truncate to true to drop the ends of such rows, or start a run with a data.seq_len of {}.",
       row, tokens_->where(), length, seq_len_, sample_length(), length - lookahead_);
}

}  // namespace lockstep
