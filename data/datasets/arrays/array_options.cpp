#include <algorithm>
#include <cctype>

#include <lockstep/data/datasets/arrays/array_dataset.h>

namespace lockstep {
namespace {

// Sizes this small cannot overflow when they are multiplied.
constexpr double kLongestImageSide = 1 << 16;

std::string read_axes(const Settings& data) {
  const std::optional<std::string> given = data.find<std::string>(
      may_change("axes", "Images and tables: the axes as h5py shows them, such as nhwc, nchw, nhw, nf or fn",
                 "from the shape"));
  if (!given) return {};
  std::string axes = *given;
  for (char& letter : axes) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto is_order_of = [&](std::string_view letters) {
    return std::ranges::is_permutation(axes, letters);
  };
  if (!is_order_of("nhwc") && !is_order_of("nhw") && !is_order_of("nf")) {
    data.refuse(
        "axes",
        "must give the file's axes in their order: n for samples, then h, w and perhaps c for images, or "
        "f for a table's columns, such as nhwc, nchw, whn or fn");
  }
  return axes;
}

Shape read_crop(const Settings& data) {
  const std::optional<Shape> crop = data.find<Shape>(
      about("crop", "Images: a size or [height, width], at random in training and central in evaluation",
            "the image's size"),
      at_least(1).at_most(kLongestImageSide));
  if (!crop) return {};
  if (crop->empty() || crop->size() > 2) data.refuse("crop", "must be one size, or [height, width]");
  return {crop->front(), crop->back()};
}

Shape read_resize(const Settings& data) {
  const Shape sides = data.get_unrecorded<Shape>(
      about("resize",
            "Images: the shorter side or [height, width] to which each is first resized, or 0 for none",
            "the folder's, unless `crop` is given"),
      {}, at_least(0).at_most(kLongestImageSide));
  if (sides.size() > 2 || (sides.size() == 2 && std::ranges::min(sides) == 0))
    data.refuse("resize", "must be one size, or [height, width]");
  return sides == Shape{0} ? Shape() : sides;
}

}  // namespace

ArrayOptions ArrayOptions::read(const Settings& data) {
  using Numbers = std::vector<double>;
  ArrayOptions options{.axes = read_axes(data), .settings = data};
  options.unpack = data.find<bool>(may_change(
      "unpack",
      "Images and tables: whether netCDF's `scale_factor`, `add_offset` and marks of missing values apply",
      "true"));
  options.scale = data.find<double>(may_change("scale", "Images and tables: multiplies the stored values",
                                               "1/255 for uint8 images, else 1"),
                                    above(0));
  options.mean = data.get_unrecorded<Numbers>(
      may_change(
          "mean",
          "Images and tables: is subtracted after `scale`. One number, or one for each channel or column",
          "0"),
      {});
  options.std = data.get_unrecorded<Numbers>(
      may_change("std", "Images and tables: then divides, likewise", "1"), {}, above(0));
  options.standardize = data.get_unrecorded<bool>(
      may_change("standardize", "Images and tables: finds `mean` and `std` from the training data"), false);
  options.resize = read_resize(data);
  const Key resample = about("resample", "Images: Pillow's filter for `resize`, bilinear or bicubic",
                             "the folder's, or else bicubic");
  if (data.find<std::string>(resample)) {
    options.resample =
        data.choice<Resample>(resample, {{"bilinear", Resample::bilinear}, {"bicubic", Resample::bicubic}});
  }
  options.crop = read_crop(data);
  options.pad = data.get_unrecorded<int64_t>(
      about("pad", "Images: zeros on each side in training, before `crop`, `mean` and `std`"), 0,
      at_least(0).at_most(kLongestImageSide));
  options.flip = data.get_unrecorded<bool>(
      about("flip", "Images: mirrors half of them in training, left to right"), false);
  if (options.standardize && !(options.mean.empty() && options.std.empty())) {
    data.refuse(options.mean.empty() ? "std" : "mean",
                "data.standardize finds it from the data: keep one of them");
  }
  return options;
}

}  // namespace lockstep
