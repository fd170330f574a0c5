#include <algorithm>

#include <lockstep/data/datasets/tokens/sequence_file.h>

namespace lockstep {
namespace {

TokenRows::Names datasets_of(const SequenceSource& source) {
  const auto named = [](const std::string& name) {
    return name.empty() ? std::nullopt : std::optional(name);
  };
  return {.tokens = source.inputs,
          .labels = named(source.targets),
          .mask = named(source.mask),
          .prepared_mask = source.prepared_mask};
}

}  // namespace

SequenceFile::SequenceFile(hid_t file, std::string path, const SequenceSource& source, OpenFiles& files)
    : path_(std::move(path)),
      rows_(std::make_shared<TokenRows>(file, path_, datasets_of(source), source.vocabulary, files)),
      checks_shift_(source.targets_shifted != false),
      cut_{.overlap = !source.targets.empty() && source.targets_shifted == true ? 0 : 1,
           .truncate = source.truncate} {
  if (form() == TokenRows::Form::equal_rows && rows_->longest_row() <= cut_.overlap) {
    fail(Category::data, "{} has {}, but a row needs at least 2 tokens: one to read and one to predict",
         rows_->tokens().where(), rows_->describe_shape());
  }
}

SequenceFile::SequenceFile(std::string path, int64_t tokens, const SequenceFile& model,
                           const SequenceSource& source, OpenFiles& files)
    : SequenceFile(model) {
  path_ = std::move(path);
  late_ = {tokens, [this, names = datasets_of(source), vocabulary = source.vocabulary, &files] {
             const auto lock = lock_hdf5();
             return std::make_shared<TokenRows>(open_hdf5_file(files.at(path_).path()), path_, names,
                                                vocabulary, files);
           }};
  ++files.unopened;
}

int64_t SequenceFile::tokens_if_like(const SequenceFile& other) const {
  const auto is_plain_stream = [](const SequenceFile& file) {
    return file.form() == TokenRows::Form::stream && file.is_dense() && !file.rows_->tokens().needs_library();
  };
  const bool is_like = is_plain_stream(*this) && is_plain_stream(other) && attributes() == other.attributes();
  return is_like ? rows_->tokens().layout().shape[0] : 0;
}

void SequenceFile::open_late() const {
  const std::shared_ptr<TokenRows> own = late_->open();
  if (own->form() != TokenRows::Form::stream || own->tokens().layout().shape[0] != late_->tokens)
    fail(Category::data, "{} changed while in use: it had a stream of {} tokens, and now has {}", path_,
         late_->tokens, own->describe_shape());
  own->cut(cut_);
  own_ = own;
}

int64_t SequenceFile::own_seq_len() const {
  return std::max<int64_t>(rows_->longest_row() - cut_.overlap, 1);
}

void SequenceFile::cut(int64_t seq_len) {
  cut_.seq_len = seq_len;
  rows_->cut(cut_);
  if (form() != TokenRows::Form::equal_rows) return rows_->check_longest_row();
  const int64_t own = own_seq_len();
  if (own == seq_len || (own > seq_len && cut_.truncate)) return;
  fail(Category::config,
       "data.seq_len is {}, but {} has rows of {} tokens, of which the model reads {}\n"
       "Set data.seq_len to {}, or leave it out.{}",
       seq_len, rows_->tokens().where(), rows_->longest_row(), own, own,
       own > seq_len ? " With data.truncate, rows lose their ends instead." : "");
}

std::string SequenceFile::why_empty() const {
  return fmt::format(": one takes {} tokens, and {} has shape {}", rows_->sample_length(),
                     rows_->tokens().where(), to_string(rows_->tokens().layout().shape));
}

// Both mistakes train without complaint: one learns the token after next, and the other learns to copy.
void SequenceFile::check_shift_of_targets() const {
  const auto tells = [](std::span<const int64_t> tokens, std::span<const int64_t> mask, size_t index) {
    return mask[index] != 0 && index + 1 < tokens.size() && tokens[index] != tokens[index + 1];
  };
  if (!checks_shift_ || !rows_->labels_copy_tokens(cut_.overlap, rows_->sample_length(), tells)) return;
  if (cut_.overlap == 0) {
    fail(Category::data,
         "data.targets_shifted is true, but each target in {} is the token at its own place\n"
         "The model would learn to copy its input. Leave data.targets_shifted out.",
         rows_->labels()->where());
  }
  fail(Category::data,
       "each target in {} is the next token, so the file's writer has already shifted them\n"
       "Set data.targets_shifted to true. Set it to false to shift them a second time.",
       rows_->labels()->where());
}

void SequenceFile::read(int64_t sample, std::vector<int64_t>& values, std::span<int32_t> inputs,
                        std::span<int32_t> targets) const {
  if (late_ && !own_) open_late();
  const TokenRows& rows = late_ ? *own_ : *rows_;
  rows.read(rows.tokens(), sample, values, rows.sample_length());
  const int64_t stored = std::ssize(values);
  rows.check_length(sample, stored);
  const int64_t length = std::min(stored, rows.sample_length());
  for (int64_t index = 0; index < length; ++index) rows.checked_token(values[index], sample, index);
  const auto copy_padded = [&](int64_t first, std::span<int32_t> output, int32_t padding) {
    const int64_t count = std::clamp<int64_t>(length - first, 0, cut_.seq_len);
    for (int64_t index = 0; index < count; ++index)
      output[index] = static_cast<int32_t>(values[first + index]);
    std::ranges::fill(output.subspan(count), padding);
    return count;
  };
  const int64_t shift = cut_.overlap;
  copy_padded(0, inputs, kPadding);
  const int64_t end = shift + copy_padded(shift, targets, kNoTarget);

  if (Hdf5Array* mask = rows.mask()) {
    rows.read_beside(*mask, sample, values, stored);
    for (int64_t index = shift; index < end; ++index) {
      if (values[index] == 1) continue;
      if (values[index] != 0) {
        fail(Category::data, "the mask holds {}, where 0 or 1 was expected\nin {}", values[index],
             rows.where(*mask, sample, index));
      }
      targets[index - shift] = kNoTarget;
    }
  }
  if (Hdf5Array* labels = rows.labels()) {
    rows.read_beside(*labels, sample, values, stored);
    for (int64_t index = shift; index < end; ++index) {
      int32_t& target = targets[index - shift];
      if (target != kNoTarget) target = rows.checked_label(values[index], sample, index);
    }
  }
}

int64_t SequenceFile::length_of(int64_t sample, std::vector<int64_t>& values) const {
  rows_->read(rows_->tokens(), sample, values);
  return std::clamp<int64_t>(std::ssize(values), 1, cut_.seq_len);
}

bool SequenceFile::loses_all_targets(int64_t sample) const {
  if (!cut_.truncate || form() == TokenRows::Form::stream) return false;
  std::vector<int64_t> mask;
  std::vector<int64_t> labels;
  if (rows_->mask() != nullptr) rows_->read(*rows_->mask(), sample, mask);
  if (rows_->labels() != nullptr) rows_->read(*rows_->labels(), sample, labels);
  for (int64_t index = cut_.overlap; index < std::max(std::ssize(mask), std::ssize(labels)); ++index) {
    const bool is_masked = index < std::ssize(mask) && mask[index] == 0;
    const bool is_unlabelled = index < std::ssize(labels) && labels[index] == kNoTarget;
    if (!is_masked && !is_unlabelled) return index >= rows_->sample_length();
  }
  return false;
}

}  // namespace lockstep
