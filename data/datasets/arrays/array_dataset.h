#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/settings/settings.h>
#include <lockstep/data/datasets/arrays/image_resize.h>
#include <lockstep/data/datasets/dataset.h>
#include <lockstep/data/datasets/labels.h>

namespace lockstep {

/// The keys of `data` for images and tables. The model gets (stored * scale - mean) / std.
struct ArrayOptions {
  static constexpr std::array<std::string_view, 11> kKeys{
      "unpack", "axes", "scale", "mean", "std", "standardize", "resize", "resample", "crop", "pad", "flip"};

  /// A key that is absent stays out of the resolved config.
  static ArrayOptions read(const Settings& data);

  std::string axes;             ///< A letter for each axis of the inputs. If it is empty, their shape tells.
  std::optional<bool> unpack;   ///< Whether netCDF's attributes apply first, as they do by default.
  std::optional<double> scale;  ///< By default 1/255 for uint8 images, and else 1.
  std::vector<double> mean;     ///< None, one for all, or one for each channel or column.
  std::vector<double> std;
  bool standardize = false;  ///< Whether with_statistics has yet to find `mean` and `std`.
  Shape resize;              ///< Empty, or the shorter side, or the height and the width.
  Resample resample = Resample::bicubic;
  Shape crop;  ///< Empty, or the height and the width.
  int64_t pad = 0;
  bool flip = false;

  Settings settings;  ///< Where these were written, for refusing those that do not fit the files.
};

/// Where images or tables are, and what is done to them.
struct ArraySource {
  std::vector<std::string> files;  ///< Paths or globs.
  std::string inputs = "inputs";
  LabelOptions labels;
  ArrayOptions options;
};

/// What the first file that has a sample tells of them all.
struct ArrayFacts {
  Shape shape;  ///< Of one sample as the model gets it, after any crop.
  bool has_uint8_images = false;
  bool is_packed = false;  ///< The inputs, or the targets that are needed.
  std::string path;
};

ArrayFacts array_facts(const ArraySource& source, const DataNeeds& needs);

/// Resolves `standardize` into `mean` and `std`, from a bounded number of evenly spaced training samples: the
/// same bits on every rank. A constant column gets a `std` of 1. Without `standardize` it reads nothing, and
/// returns the options as they are.
ArrayOptions with_statistics(const ArraySource& training, const DataNeeds& needs);

/// Checks every file, apart from the values in it: those are checked as they are read. `standardize` must
/// have been resolved.
std::unique_ptr<Dataset> open_arrays(const ArraySource& source, const DataNeeds& needs);

}  // namespace lockstep
