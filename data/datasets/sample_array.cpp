#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/datasets/sample_array.h>
#include <lockstep/data/format/attributes.h>

namespace lockstep {
namespace {

constexpr int64_t kMostKeptElements = int64_t{8} << 20;
constexpr int64_t kMostWindowElements = int64_t{2} << 20;
constexpr int64_t kMostWindowSamples = 1024;

// So many reads for one sample still give tens of thousands of samples a second.
constexpr int64_t kCheapPieces = 16;

}  // namespace

SampleArray::SampleArray(hid_t file, const std::string& path, const std::string& name, OpenFiles& files)
    : array_(file, path, name, files), files_(files) {
  if (layout().varying_rows) {
    fail(Category::data, "{} has rows of varying length, where samples of one shape were expected", where());
  }
  TokenAttributes::of(open_hdf5_dataset(file, path, name), where());  // Refuses a newer format.
  set_sample_axis(0);
}

void SampleArray::set_sample_axis(size_t axis) {
  axis_ = axis;
  sample_shape_ = layout().shape;
  const auto place = sample_shape_.begin() + static_cast<ptrdiff_t>(axis);
  pieces_ = element_count(Shape(sample_shape_.begin(), place));
  sample_shape_.erase(place);
}

std::string SampleArray::where(int64_t sample) const {
  return fmt::format("{}, row {}", where(), sample);
}

std::string SampleArray::where(int64_t sample, int64_t element) const {
  if (element_count(sample_shape_) == 1) return where(sample);
  if (sample_shape_.size() == 1) return array_.where(sample, element);
  return fmt::format("{}, element {}", where(sample), to_string(coordinates_of(sample_shape_, element)));
}

bool SampleArray::reads_ahead() {
  return pieces_ > 1 ||
         std::ranges::any_of(array_.stores(), [](Hdf5Array* store) { return store->layout().filtered; });
}

void SampleArray::read(int64_t sample, std::vector<double>& values) {
  values.resize(element_count(sample_shape_));
  if (pieces_ == 1) {
    array_.read(sample * std::ssize(values), std::span(values));
  } else {
    read_through_window(sample, values);
  }
  if (array_.gives_integers()) return;
  // It is negative for a value that does not fit. Unlike a comparison of doubles, the compiler vectorises it.
  const auto room = [](double value) {
    return std::bit_cast<int64_t>(double{std::numeric_limits<float>::max()}) -
           (std::bit_cast<int64_t>(value) & INT64_MAX);
  };
  int64_t signs = 0;
  for (const double value : values) signs |= room(value);
  if (signs < 0) {
    const auto wrong = std::ranges::find_if(values, [&](double value) { return room(value) < 0; });
    if (std::isnan(*wrong) && array_.marks_missing()) {
      fail(Category::data,
           "a value is missing, by the dataset's _FillValue, missing_value or valid range\nin {}\n"
           "Fill it in, or drop the sample. `data.unpack: false` reads the stored numbers as they are.",
           where(sample, wrong - values.begin()));
    }
    fail(Category::data,
         "found {}, where a finite float32 was expected\nin {}\nFill it in, or drop the sample.", *wrong,
         where(sample, wrong - values.begin()));
  }
}

void SampleArray::read_through_window(int64_t sample, std::span<double> values) {
  const int64_t elements = std::ssize(values);
  const int64_t jump = sample - std::exchange(last_read_, sample);
  if (sample < window_first_ || sample >= window_first_ + window_samples_) {
    const int64_t count = std::min(kMostWindowElements / elements, kMostWindowSamples);
    if (keeps_whole_) {
      fill_window(0, samples());
    } else if (jump > 0 && 2 * jump <= count) {
      fill_window(sample, std::min(count, samples() - sample));
    } else {
      return array_.read_slab(axis_, sample, 1, values);
    }
  }
  const int64_t length = elements / pieces_;
  const double* piece = &window_[(sample - window_first_) * length];
  for (int64_t index = 0; index < pieces_; ++index) {
    std::copy_n(piece + index * window_samples_ * length, length, &values[index * length]);
  }
}

void SampleArray::fill_window(int64_t first, int64_t count) {
  if (window_.empty() && !keeps_whole_) {
    files_.windows.make_room([this] {
      window_ = std::vector<double>();
      window_samples_ = 0;
    });
  }
  window_samples_ = 0;
  window_.resize(count * element_count(sample_shape_));
  array_.read_slab(axis_, first, count, window_);
  window_first_ = first;
  window_samples_ = count;
  activity::beat();
}

std::string plan_sample_reads(std::span<const std::vector<SampleArray*>> files, OpenFiles& open_files) {
  std::vector<FileReads> reads(files.size());
  int64_t room = kMostKeptElements;
  std::string scattered;
  for (size_t file = 0; file < files.size(); ++file) {
    for (SampleArray* array : files[file]) {
      reads[file].push_back(array->reads());
      if (array->pieces() == 1) continue;
      if (const int64_t elements = element_count(array->layout().shape); elements <= room) {
        array->keep_whole();
        room -= elements;
      } else if (array->pieces() > kCheapPieces && scattered.empty()) {
        scattered = fmt::format(
            "shuffling {} will be slow: each sample lies in {} separate pieces. Rewrite such files with the "
            "samples along the first axis, as h5py does with `new[name] = numpy.moveaxis(old[name][...], {}, "
            "0)`, and for inputs move the n of data.axes to the front.",
            array->where(), array->pieces(), array->reads().sample_axis);
      }
    }
  }
  open_files.windows.set_limit(std::ssize(files.front()));
  const std::string stored = plan_reads(reads, 1, open_files);
  return scattered.empty() ? stored : scattered;
}

}  // namespace lockstep
