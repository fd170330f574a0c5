#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/datasets/arrays/array_dataset.h>

namespace lockstep {

class SampleArray;

/// A number for each axis of an image. A table's row is one pixel, with a channel for each column.
struct ImageAxes {
  int64_t height = 1;
  int64_t width = 1;
  int64_t channels = 1;
};

/// How a stored sample becomes what the model gets: resized, padded, cropped, flipped, normalised and
/// reordered.
class ArrayView {
 public:
  /// Settles what the axes of `array` mean, and refuses options that do not fit them.
  ArrayView(SampleArray& array, const ArrayOptions& options, const DataNeeds& needs);

  /// Of a sample as the model gets it.
  const Shape& shape() const { return shape_; }
  double scale() const { return scale_; }
  bool has_uint8_images() const { return has_uint8_images_; }
  int64_t channels() const { return sizes_.channels; }

  /// The channel or column of an element of a stored sample.
  int64_t channel_of(int64_t element) const { return element / stored_channel_step_ % sizes_.channels; }

  /// Fills `words` with FP32. A resumed run must see the same crops and flips, so the way in which they
  /// follow from the draw is a file format: it must never change.
  void apply(std::span<const double> stored, std::optional<Draw> draw, std::span<int32_t> words) const;

 private:
  /// The crop's corner in the stored image, which it may overhang.
  struct Placement {
    int64_t top = 0;
    int64_t left = 0;
    bool flipped = false;
  };

  void view_table(const SampleArray& array, const ArrayOptions& options);
  void view_image(const SampleArray& array, std::string axes, const ArrayOptions& options,
                  const DataNeeds& needs);
  void plan_resize(const SampleArray& array, const std::string& axes, const ArrayOptions& options);
  Placement place(std::optional<Draw> draw) const;

  int64_t stored_channel_step_ = 1;
  std::vector<AxisResize> resizes_;
  bool is_resized_ = false;
  ImageAxes sizes_;  // After any resizing, as is the next.
  ImageAxes stored_steps_;
  ImageAxes crop_;
  ImageAxes steps_;
  Shape shape_;
  int64_t pad_;
  bool flip_;
  bool has_uint8_images_ = false;
  double scale_ = 1;
  std::vector<double> mean_;  // One for each channel, as is the next.
  std::vector<double> inverse_std_;
};

}  // namespace lockstep
