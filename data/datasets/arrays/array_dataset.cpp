#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/datasets/agreement.h>
#include <lockstep/data/datasets/arrays/array_dataset.h>
#include <lockstep/data/datasets/arrays/array_view.h>
#include <lockstep/data/datasets/file_dataset.h>
#include <lockstep/data/datasets/sample_array.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>

namespace lockstep {
namespace {

// Statistics come from as many samples as hold this many elements, within the bounds that follow.
constexpr int64_t kMeasuredElements = int64_t{16} << 20;
constexpr int64_t kFewestMeasuredSamples = 512;
constexpr int64_t kMostMeasuredSamples = 65536;

class ArrayFile {
 public:
  /// Nothing if the inputs are empty, whatever their shape: a writer with no rows often loses the other axes.
  static std::unique_ptr<ArrayFile> open(const std::string& path, const ArraySource& source,
                                         const DataNeeds& needs, OpenFiles& files) {
    const auto lock = lock_hdf5();
    const Hdf5Id file = open_hdf5_file(files.at(path).path());
    auto inputs = std::make_unique<SampleArray>(file, path, source.inputs, files);
    if (element_count(inputs->layout().shape) == 0) return nullptr;
    auto opened = std::make_unique<ArrayFile>(path, std::move(inputs), source, needs, files);
    const std::vector<std::string> columns =
        prepared_names(open_hdf5_dataset(file, path, source.inputs), kColumnsAttribute);
    if (std::ssize(columns) == element_count(opened->inputs().sample_shape()))
      opened->places_ = match_columns(columns, path, needs.columns);
    return opened;
  }

  ArrayFile(std::string path, std::unique_ptr<SampleArray> inputs, const ArraySource& source,
            const DataNeeds& needs, OpenFiles& files)
      : path_(std::move(path)), inputs_(std::move(inputs)), view_(*inputs_, source.options, needs) {
    if (needs.targets != DataNeeds::Targets::none)
      labels_.emplace(path_, source.labels, samples(), needs, files);
  }

  const std::string& path() const { return path_; }
  int64_t samples() const { return inputs_->samples(); }
  SampleArray& inputs() const { return *inputs_; }
  const ArrayView& view() const { return view_; }
  Labels* labels() { return labels_ ? &*labels_ : nullptr; }

  /// A sample as it is stored, but with its columns in the model's order.
  void read(int64_t row, std::vector<double>& values) const {
    inputs_->read(row, values);
    if (places_.empty()) return;
    const std::vector<double> stored = values;
    for (size_t column = 0; column < stored.size(); ++column) values[places_[column]] = stored[column];
  }

  void check_like(const ArrayFile& first) const {
    if (inputs_->sample_shape() != first.inputs_->sample_shape()) {
      fail(Category::data, "{} has samples of shape {}, but those in {} have shape {}", inputs_->where(),
           to_string(inputs_->sample_shape()), first.path_, to_string(first.inputs_->sample_shape()));
    }
    if (view_.scale() != first.view_.scale()) {
      fail(Category::data,
           "only one of {} and {} holds uint8 images, which are divided by 255\n"
           "If their values have the same range, set data.scale. Otherwise store both in one type.",
           inputs_->where(), first.path_);
    }
  }

 private:
  std::string path_;
  std::unique_ptr<SampleArray> inputs_;
  ArrayView view_;
  std::optional<Labels> labels_;
  std::vector<int64_t> places_;  // The model's for each column, if they differ.
};

void check_probabilities(std::span<const int32_t> words, const SampleArray& array, int64_t row) {
  for (const int32_t word : words) {
    const auto value = std::bit_cast<float>(word);
    if (value >= 0 && value <= 1) continue;
    fail(Category::data,
         "an input is {} once it is normalised, but the autoencoder's loss takes values from 0 to 1\nin {}\n"
         "Bring them into that range with data.scale, data.mean and data.std, or set `loss.type: mse`.",
         value, array.where(row));
  }
}

class ArrayDataset final : public FileDataset<ArrayFile> {
 public:
  /// It opens no more files once it has `enough` samples.
  ArrayDataset(const ArraySource& source, const DataNeeds& needs,
               int64_t enough = std::numeric_limits<int64_t>::max())
      : inputs_are_probabilities_(needs.targets == DataNeeds::Targets::none &&
                                  needs.values == DataNeeds::Values::probabilities) {
    open_files().unpacks = source.options.unpack.value_or(true);
    const std::vector<std::string> paths = paths_of(source.files);
    Files opened;
    std::vector<std::vector<SampleArray*>> arrays;
    for (size_t index = 0; index < paths.size() && enough > 0; ++index) {
      std::unique_ptr<ArrayFile> file = ArrayFile::open(paths[index], source, needs, open_files());
      if (!file) continue;
      if (!opened.empty()) file->check_like(*opened.front());
      arrays.push_back({&file->inputs()});
      if (Labels* labels = file->labels()) arrays.back().push_back(&labels->array());
      suits_several_readers_ &= std::ranges::none_of(arrays.back(), &SampleArray::reads_ahead);
      enough -= file->samples();
      opened.push_back(std::move(file));
    }
    if (arrays.empty()) {
      fail(Category::data, "the data set has no sample: the dataset {} is empty in {}{}", source.inputs,
           paths.front(), paths.size() > 1 ? " and in every other file" : "");
    }
    add_source(std::move(opened));
    set_shuffle_warning(plan_sample_reads(arrays, open_files()));
    format_.inputs = {DType::f32, files().front()->view().shape()};
    format_.targets = needs.target_spec();
  }

  SampleFormat format() const override { return format_; }

  bool suits_several_readers() const override { return suits_several_readers_; }

  std::string description() const override {
    return fmt::format("{} of shape {} in {}", count_of_samples(samples()), to_string(format_.inputs.shape),
                       describe_files());
  }

  void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                  std::optional<Draw> draw) const override {
    expect(std::ssize(inputs) == format_.input_words() && std::ssize(targets) == format_.target_words(),
           "the buffers hold one sample");
    const auto [file, row] = locate(sample);
    thread_local std::vector<double> stored;
    {
      const auto lock = lock_files();
      file.read(row, stored);
      if (Labels* labels = file.labels()) labels->read(row, targets);
    }
    file.view().apply(stored, draw, inputs);
    if (inputs_are_probabilities_) check_probabilities(inputs, file.inputs(), row);
  }

 private:
  bool inputs_are_probabilities_;
  bool suits_several_readers_ = true;
  SampleFormat format_;
};

/// Sums are of distances from the first value, so that a large mean hides no spread and a constant has none.
class ChannelMoments {
 public:
  void add(double value) {
    if (count_++ == 0) first_ = value;
    sum_ += value - first_;
    squares_ += (value - first_) * (value - first_);
  }

  double mean() const { return first_ + sum_ / count_; }
  double deviation() const { return std::sqrt(std::max(squares_ - sum_ * sum_ / count_, 0.0) / count_); }

 private:
  double count_ = 0;
  double first_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

DataNeeds without_targets(DataNeeds needs) {
  needs.targets = DataNeeds::Targets::none;
  return needs;
}

}  // namespace

ArrayFacts array_facts(const ArraySource& source, const DataNeeds& needs) {
  const ArrayDataset dataset(source, needs, 1);
  ArrayFile& file = *dataset.files().front();
  const Labels* labels = file.labels();
  return {file.view().shape(), file.view().has_uint8_images(),
          file.inputs().is_packed() || (labels != nullptr && labels->array().is_packed()), file.path()};
}

ArrayOptions with_statistics(const ArraySource& training, const DataNeeds& needs) {
  ArrayOptions options = training.options;
  if (!std::exchange(options.standardize, false)) return options;
  const ArrayDataset dataset(training, without_targets(needs));
  const ArrayFile& first = *dataset.files().front();
  const int64_t affordable = kMeasuredElements / element_count(first.inputs().sample_shape());
  const int64_t count =
      std::min(dataset.samples(), std::clamp(affordable, kFewestMeasuredSamples, kMostMeasuredSamples));

  std::vector<ChannelMoments> channels(first.view().channels());
  std::vector<double> stored;
  for (int64_t index = 0; index < count; ++index) {
    const auto [file, row] = dataset.locate(index * dataset.samples() / count);
    file.read(row, stored);
    for (int64_t element = 0; element < std::ssize(stored); ++element) {
      channels[first.view().channel_of(element)].add(stored[element]);
    }
    activity::beat();
  }

  const double scale = first.view().scale();
  options.mean.resize(channels.size());
  options.std.resize(channels.size());
  for (size_t channel = 0; channel < channels.size(); ++channel) {
    const double deviation = channels[channel].deviation() * scale;
    options.mean[channel] = channels[channel].mean() * scale;
    options.std[channel] = deviation > 0 ? deviation : 1;
  }
  return options;
}

std::unique_ptr<Dataset> open_arrays(const ArraySource& source, const DataNeeds& needs) {
  expect(!source.options.standardize, "with_statistics has resolved `standardize`");
  return std::make_unique<ArrayDataset>(source, needs);
}

}  // namespace lockstep
