#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include <lockstep/core/base/random.h>
#include <lockstep/data/datasets/arrays/array_view.h>
#include <lockstep/data/datasets/sample_array.h>

namespace lockstep {
namespace {

// "AUGMENT!", which sets these numbers apart from the others of the same seed.
constexpr uint64_t kAugmentTag = 0x4155474D454E5421;

constexpr int64_t kMostGuessedChannels = 4;
constexpr int64_t kMostResizedElements = int64_t{1} << 28;

std::string with_its_shape(const SampleArray& array) {
  return fmt::format("{} has shape {}", array.where(), to_string(array.layout().shape));
}

/// The first key that is set of those that only images take.
const char* image_key_in(const ArrayOptions& options) {
  if (!options.resize.empty()) return "resize";
  return !options.crop.empty() ? "crop" : options.pad > 0 ? "pad" : options.flip ? "flip" : nullptr;
}

std::string guess_axes(const SampleArray& array, const ArrayOptions& options, const DataNeeds& needs) {
  const Shape& shape = array.layout().shape;
  if (shape.size() == 3) return "nhw";
  if (shape.size() != 4) return "nf";
  if ((shape[1] == needs.channels) != (shape[3] == needs.channels)) {
    return shape[1] == needs.channels ? "nchw" : "nhwc";
  }
  if ((shape[1] <= kMostGuessedChannels) != (shape[3] <= kMostGuessedChannels)) {
    return shape[1] <= kMostGuessedChannels ? "nchw" : "nhwc";
  }
  const bool by_channel = options.standardize || options.mean.size() > 1 || options.std.size() > 1;
  const bool either_will_do =
      needs.inputs == DataNeeds::Inputs::values && !by_channel && !image_key_in(options);
  if (either_will_do) return "nhwc";
  fail(Category::config, "{}, which does not tell where the channels are\nSet data.axes to nchw or nhwc.",
       with_its_shape(array));
}

int64_t& axis_named(char letter, ImageAxes& axes) {
  return letter == 'h' ? axes.height : letter == 'w' ? axes.width : axes.channels;
}

/// The elements from one index of each axis to the next, for axes in this order.
ImageAxes steps_in_order(std::string_view order, ImageAxes sizes) {
  ImageAxes steps;
  int64_t step = 1;
  for (size_t axis = order.size(); axis-- > 0; step *= axis_named(order[axis], sizes)) {
    axis_named(order[axis], steps) = step;
  }
  return steps;
}

int32_t normalised(double value, double scale, double mean, double inverse_std) {
  return std::bit_cast<int32_t>(static_cast<float>((value * scale - mean) * inverse_std));
}

// As torchvision's CenterCrop, which rounds halves to even, and pads more at the end than at the start.
int64_t central_offset(int64_t spare) {
  return spare < 0 ? spare / 2 : std::lrint(static_cast<double>(spare) / 2);
}

}  // namespace

ArrayView::ArrayView(SampleArray& array, const ArrayOptions& options, const DataNeeds& needs)
    : pad_(options.pad), flip_(options.flip) {
  if (!options.axes.empty() && options.axes.size() != array.layout().shape.size()) {
    options.settings.refuse("axes", with_its_shape(array) + ", and each axis takes one letter");
  }
  const std::string axes = options.axes.empty() ? guess_axes(array, options, needs) : options.axes;
  array.set_sample_axis(axes.find('n'));
  const bool is_image = axes.find('f') == std::string::npos;
  if (is_image) {
    view_image(array, axes, options, needs);
  } else if (needs.inputs == DataNeeds::Inputs::image) {
    fail(Category::data,
         "{}, but the model takes images\nGive them a height and a width, as in N x H x W, N x H x W x C or "
         "N x C x H x W. data.axes names other orders.",
         with_its_shape(array));
  } else {
    view_table(array, options);
  }

  has_uint8_images_ = is_image && array.layout().number.is_byte() && !array.is_packed();
  scale_ = options.scale.value_or(has_uint8_images_ ? 1.0 / 255 : 1);
  const auto for_each_channel = [&](const char* key, const std::vector<double>& given, double neutral) {
    if (given.size() <= 1) return std::vector(channels(), given.empty() ? neutral : given.front());
    if (std::ssize(given) == channels()) return given;
    options.settings.refuse(key, fmt::format("it must be one number, or one for each {}, and {} has {}",
                                             is_image ? "channel" : "column", array.where(), channels()));
  };
  mean_ = for_each_channel("mean", options.mean, 0);
  for (const double std : for_each_channel("std", options.std, 1)) inverse_std_.push_back(1 / std);
}

void ArrayView::view_table(const SampleArray& array, const ArrayOptions& options) {
  if (const char* key = image_key_in(options)) {
    options.settings.refuse(key, fmt::format("it is for images, and {}: a table", with_its_shape(array)));
  }
  shape_ = array.sample_shape().empty() ? Shape{1} : array.sample_shape();
  crop_ = sizes_ = {.channels = element_count(shape_)};
}

void ArrayView::view_image(const SampleArray& array, std::string axes, const ArrayOptions& options,
                           const DataNeeds& needs) {
  std::erase(axes, 'n');
  for (size_t axis = 0; axis < axes.size(); ++axis)
    axis_named(axes[axis], sizes_) = array.sample_shape()[axis];
  stored_channel_step_ = steps_in_order(axes, sizes_).channels;
  if (!options.resize.empty()) plan_resize(array, axes, options);
  stored_steps_ = steps_in_order(axes, sizes_);
  if (needs.channels > 0 && channels() != needs.channels) {
    fail(Category::data,
         "{}, so its images have {} channel{}, but the model takes {}\n"
         "Set data.axes if the channels lie along another axis, or change the model's.",
         with_its_shape(array), channels(), channels() == 1 ? "" : "s", needs.channels);
  }

  crop_ = options.crop.empty() ? sizes_ : ImageAxes{options.crop[0], options.crop[1], channels()};
  if (crop_.height > sizes_.height + 2 * pad_ || crop_.width > sizes_.width + 2 * pad_) {
    options.settings.refuse("crop", fmt::format("the images in {} are {} x {}, and data.pad is {}",
                                                array.where(), sizes_.height, sizes_.width, pad_));
  }
  const std::string order = needs.inputs == DataNeeds::Inputs::image ? "hwc"
                            : options.axes.empty()                   ? axes
                                                                     : "chw";
  for (const char letter : order) shape_.push_back(axis_named(letter, crop_));
  steps_ = steps_in_order(order, crop_);
}

// The width comes first, as in Pillow.
void ArrayView::plan_resize(const SampleArray& array, const std::string& axes, const ArrayOptions& options) {
  is_resized_ = true;
  const int64_t shorter = std::min(sizes_.height, sizes_.width);
  ImageAxes wanted = options.resize.size() == 2 ? ImageAxes{options.resize[0], options.resize[1]}
                                                : ImageAxes{sizes_.height * options.resize[0] / shorter,
                                                            sizes_.width * options.resize[0] / shorter};
  if (std::max(wanted.height, sizes_.height) > kMostResizedElements / wanted.width / channels()) {
    options.settings.refuse("resize", fmt::format("the images in {} would become {} x {}, which is too large",
                                                  array.where(), wanted.height, wanted.width));
  }
  for (const char letter : {'w', 'h'}) {
    ImageAxes steps = steps_in_order(axes, sizes_);
    const int64_t size = axis_named(letter, wanted);
    if (const int64_t stored = std::exchange(axis_named(letter, sizes_), size); stored != size)
      resizes_.emplace_back(stored, size, axis_named(letter, steps), options.resample,
                            array.layout().number.is_byte());
  }
}

ArrayView::Placement ArrayView::place(std::optional<Draw> draw) const {
  const int64_t spare_rows = sizes_.height - crop_.height;
  const int64_t spare_columns = sizes_.width - crop_.width;
  if (!draw && is_resized_) return {spare_rows / 2, spare_columns / 2};  // as transformers' processors do
  if (!draw) return {central_offset(spare_rows), central_offset(spare_columns)};
  const auto position = static_cast<uint64_t>(draw->position);
  const Words4 bits =
      philox(draw->seed ^ kAugmentTag,
             {{static_cast<uint32_t>(position), static_cast<uint32_t>(position >> 32), 0, 0}});
  const auto offset = [&](uint32_t word, int64_t spare) {
    return static_cast<int64_t>(word * static_cast<uint64_t>(spare + 2 * pad_ + 1) >> 32) - pad_;
  };
  return {offset(bits.word[0], spare_rows), offset(bits.word[1], spare_columns),
          flip_ && bits.word[2] >> 31 == 1};
}

void ArrayView::apply(std::span<const double> stored, std::optional<Draw> draw,
                      std::span<int32_t> words) const {
  thread_local std::array<std::vector<double>, 2> resized;
  for (size_t pass = 0; pass < resizes_.size(); ++pass) {
    resizes_[pass].apply(stored, resized.at(pass));
    stored = resized.at(pass);
  }
  if (pad_ == 0 && std::ssize(stored) == channels() && words.size() == stored.size()) {  // a table's row
    for (size_t i = 0; i < words.size(); ++i)
      words[i] = normalised(stored[i], scale_, mean_[i], inverse_std_[i]);
    return;
  }
  const auto [top, left, flipped] = place(draw);
  // The columns of the crop that lie in the image, counted before the flip.
  const int64_t first = std::max<int64_t>(-left, 0);
  const int64_t end = std::min(crop_.width, sizes_.width - left);
  const int64_t step = flipped ? -steps_.width : steps_.width;
  for (int64_t channel = 0; channel < crop_.channels; ++channel) {
    const auto word_of = [scale = scale_, mean = mean_[channel], factor = inverse_std_[channel]](
                             double value) { return normalised(value, scale, mean, factor); };
    for (int64_t row = 0; row < crop_.height; ++row) {
      const int64_t y = top + row;
      const bool is_inside = y >= 0 && y < sizes_.height;
      int32_t* output = &words[channel * steps_.channels + row * steps_.height];
      if (flipped) output += (crop_.width - 1) * steps_.width;
      if (!is_inside || end - first < crop_.width) {
        for (int64_t column = 0; column < crop_.width; ++column) output[column * step] = word_of(0);
      }
      if (!is_inside) continue;
      const double* input = &stored[channel * stored_steps_.channels + y * stored_steps_.height];
      for (int64_t column = first; column < end; ++column) {
        output[column * step] = word_of(input[(left + column) * stored_steps_.width]);
      }
    }
  }
}

}  // namespace lockstep
