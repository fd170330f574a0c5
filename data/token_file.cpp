#include <lockstep/data/prepared_format.h>
#include <lockstep/data/token_file.h>

namespace lockstep {
namespace {

int64_t integer_attribute(hid_t dataset, const char* name, const std::string& where) {
  const Hdf5Check check{Category::data, fmt::format("cannot read the attribute {} of {}", name, where)};
  const Hdf5Id attribute(check(H5Aopen(dataset, name, H5P_DEFAULT)));
  if (H5Tget_class(Hdf5Id(H5Aget_type(attribute))) != H5T_INTEGER ||
      H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute))) != 1) {
    fail(Category::data, "{}: one integer was expected", check.failure);
  }
  int64_t value = 0;
  check(H5Aread(attribute, H5T_NATIVE_INT64, &value));
  return value;
}

}  // namespace

TokenFile::TokenFile(std::string path, const DataSource& source)
    : path_(std::move(path)), vocabulary_(source.vocabulary) {
  const int64_t size = InputFile(path_).size();
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(path_);
  arrays_.push_back(&tokens_.emplace(file, path_, size, source.inputs));
  if (!source.targets.empty()) arrays_.push_back(&targets_.emplace(file, path_, size, source.targets));
  if (!source.mask.empty()) arrays_.push_back(&mask_.emplace(file, path_, size, source.mask));
  check_prepared_attributes(open_hdf5_dataset(file, path_, source.inputs));
  check_arrays();
  count_samples(source.seq_len);
}

void TokenFile::check_prepared_attributes(hid_t dataset) const {
  if (H5Aexists(dataset, kFormatAttribute) <= 0) return;
  const int64_t format = integer_attribute(dataset, kFormatAttribute, tokens_->where());
  if (format > kPreparedFormat) {
    fail(Category::data,
         "{} has format version {}, and this Lockstep reads up to version {}\n"
         "Update Lockstep, or prepare the file again.",
         path_, format, kPreparedFormat);
  }
  const int64_t vocabulary = integer_attribute(dataset, kVocabularyAttribute, tokens_->where());
  if (vocabulary > vocabulary_) {
    fail(Category::data,
         "{} was prepared for a vocabulary of {}, but the model's is {}\n"
         "Raise model.vocab_size, or prepare the file with the model's tokenizer.",
         path_, vocabulary, vocabulary_);
  }
}

void TokenFile::check_arrays() const {
  const Shape& shape = tokens_->layout().shape;
  if (shape.empty() || shape.size() > 2) {
    fail(Category::data, "{} has shape {}, where a 1-D stream or 2-D rows of tokens were expected",
         tokens_->where(), to_string(shape));
  }
  for (const Hdf5Array* array : arrays_) {
    if (array->layout().shape != shape) {
      fail(Category::data, "{} has shape {}, where the inputs' shape {} was expected", array->where(),
           to_string(array->layout().shape), to_string(shape));
    }
    const bool is_mask = mask_ && array == &*mask_;
    if (!is_mask && array->layout().type.kind == ElementType::Kind::floating) {
      fail(Category::data, "{} holds floating-point numbers, where integer tokens were expected",
           array->where());
    }
  }
}

void TokenFile::count_samples(std::optional<int64_t> seq_len) {
  const Shape& shape = tokens_->layout().shape;
  if (shape.size() == 1) {
    if (!seq_len) {
      fail(Category::config, "data.seq_len is needed to cut samples from the token stream in {}",
           tokens_->where());
    }
    seq_len_ = stride_ = *seq_len;
    samples_ = shape[0] == 0 ? 0 : (shape[0] - 1) / seq_len_;
    return;
  }
  samples_ = shape[0];
  stride_ = shape[1];
  seq_len_ = stride_ - 1;
  if (seq_len_ < 1) {
    fail(Category::data, "{} has shape {}, but a row needs at least 2 tokens: one to read and one to predict",
         tokens_->where(), to_string(shape));
  }
  if (seq_len && *seq_len != seq_len_) {
    fail(Category::config,
         "data.seq_len is {}, but {} has rows of {} tokens, of which the model reads {}\n"
         "Set data.seq_len to {}, or leave it out.",
         *seq_len, tokens_->where(), stride_, seq_len_, seq_len_);
  }
}

void TokenFile::open() {
  for (Hdf5Array* array : arrays_) array->open();
  open_ = true;
}

void TokenFile::close() {
  for (Hdf5Array* array : arrays_) array->close();
  open_ = false;
}

void TokenFile::read(int64_t sample, std::span<int64_t> values, std::span<int32_t> inputs,
                     std::span<int32_t> targets) {
  const int64_t first = sample * stride_;
  tokens_->read(first, values);
  for (int64_t index = 0; index <= seq_len_; ++index) {
    if (in_vocabulary(values[index])) continue;
    fail(Category::data,
         "token {} is outside the vocabulary of {}\nin {}\nWas the file made with another tokenizer?",
         values[index], vocabulary_, tokens_->where(first + index));
  }
  for (int64_t position = 0; position < seq_len_; ++position) {
    inputs[position] = static_cast<int32_t>(values[position]);
    targets[position] = static_cast<int32_t>(values[position + 1]);
  }
  if (mask_) apply_mask(first, values, targets);
  if (targets_) apply_targets(first, values, targets);
}

// Masks and targets are aligned with the tokens, so element i speaks of what position i - 1 predicts.
void TokenFile::apply_mask(int64_t first, std::span<int64_t> values, std::span<int32_t> targets) {
  mask_->read(first, values);
  for (int64_t index = 1; index <= seq_len_; ++index) {
    if (values[index] == 0) {
      targets[index - 1] = kNoTarget;
    } else if (values[index] != 1) {
      fail(Category::data, "the mask holds {}, where 0 or 1 was expected\nin {}", values[index],
           mask_->where(first + index));
    }
  }
}

void TokenFile::apply_targets(int64_t first, std::span<int64_t> values, std::span<int32_t> targets) {
  targets_->read(first, values);
  for (int64_t index = 1; index <= seq_len_; ++index) {
    if (targets[index - 1] == kNoTarget) continue;
    if (values[index] != kNoTarget && !in_vocabulary(values[index])) {
      fail(Category::data, "target {} is outside the vocabulary of {}\nin {}\nOnly {} means no loss.",
           values[index], vocabulary_, targets_->where(first + index), kNoTarget);
    }
    targets[index - 1] = static_cast<int32_t>(values[index]);
  }
}

}  // namespace lockstep
