#include <algorithm>
#include <array>

#include <lockstep/core/base/error.h>
#include <lockstep/data/datasets/tokens/preference_dataset.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/hdf5/library.h>

namespace lockstep {
namespace {

class PreferenceDataset final : public Dataset {
 public:
  explicit PreferenceDataset(std::array<std::vector<SequenceSource>, 2> sides) {
    for (const size_t side : {0, 1}) sides_[side] = open_mixture(sides[side]);
    length_ = std::max(length_of(0), length_of(1));
    for (const size_t side : {0, 1}) {
      for (SequenceSource& source : sides[side]) source.seq_len = length_;
      if (length_of(side) < length_) sides_[side] = open_mixture(sides[side]);
    }
    if (!std::ranges::equal(sources(), sides_[1]->sources(), {}, &MixedSource::samples,
                            &MixedSource::samples))
      fail(Category::data, "there are {} chosen answers, but {} rejected ones\nin {}", samples(),
           sides_[1]->samples(), first_file());
  }

  SampleFormat format() const override { return {{DType::i32, {2, length_}}, {DType::i32, {2, length_}}}; }
  const std::vector<MixedSource>& sources() const override { return sides_[0]->sources(); }
  std::string description() const override { return "preferences, " + sides_[0]->description(); }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> draw) const override {
    sides_[0]->read_words(sample, inputs.first(length_), targets.first(length_), draw);
    sides_[1]->read_words(sample, inputs.last(length_), targets.last(length_), draw);
  }

  void measure(int64_t sample, RowEnd end, std::span<int32_t> lengths) const override {
    for (const size_t side : {0, 1}) sides_[side]->measure(sample, end, lengths.subspan(side, 1));
  }

  void check_truncation() const override {
    for (const auto& side : sides_) side->check_truncation();
  }

  void warn_if_slow_to_shuffle() const override { sides_[0]->warn_if_slow_to_shuffle(); }
  std::optional<std::string> mixture() const override { return sides_[0]->mixture(); }
  std::optional<std::string> tokenizer() const override { return sides_[0]->tokenizer(); }
  std::optional<int32_t> end_of_text() const override { return sides_[0]->end_of_text(); }
  std::set<int32_t> ends_of_turns() const override { return sides_[0]->ends_of_turns(); }
  bool is_one_document(int64_t /*sample*/) const override { return true; }
  const std::string& first_file() const override { return sides_[0]->first_file(); }

 private:
  int64_t length_of(size_t side) const { return sides_[side]->format().inputs.columns(); }

  std::array<std::unique_ptr<Dataset>, 2> sides_;
  int64_t length_ = 0;
};

void expect_rejected_answers(const SequenceSource& source) {
  const std::string path = expand_patterns(source.files).at(0);
  const auto lock = lock_hdf5();
  if (H5Lexists(open_hdf5_file(path), source.inputs.c_str(), H5P_DEFAULT) > 0) return;
  fail(Category::data,
       "{} has no dataset {}, and this loss compares two answers\n`lockstep prepare preferences` writes such "
       "files.",
       path, source.inputs);
}

}  // namespace

std::unique_ptr<Dataset> open_preferences(std::vector<SequenceSource> sources) {
  std::vector<SequenceSource> rejected = sources;
  for (SequenceSource& source : rejected) {
    for (std::string* name : {&source.inputs, &source.targets, &source.mask}) {
      if (!name->empty()) name->insert(name->rfind('/') + 1, "rejected_");
    }
    expect_rejected_answers(source);
  }
  return std::make_unique<PreferenceDataset>(std::array{std::move(sources), std::move(rejected)});
}

}  // namespace lockstep
