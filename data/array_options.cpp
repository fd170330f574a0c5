#include <algorithm>
#include <cctype>

#include <lockstep/data/array_dataset.h>

namespace lockstep {
namespace {

// Sizes this small cannot overflow when they are multiplied.
constexpr double kLongestImageSide = 1 << 16;

std::string read_axes(const Settings& data) {
  const std::optional<std::string> given = data.find<std::string>("axes");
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
  const std::optional<Shape> crop = data.find<Shape>("crop", at_least(1).at_most(kLongestImageSide));
  if (!crop) return {};
  if (crop->empty() || crop->size() > 2) data.refuse("crop", "must be one size, or [height, width]");
  return {crop->front(), crop->back()};
}

}  // namespace

ArrayOptions ArrayOptions::read(const Settings& data) {
  using Numbers = std::vector<double>;
  ArrayOptions options{.axes = read_axes(data),
                       .scale = data.find<double>("scale", above(0)),
                       .mean = data.find<Numbers>("mean").value_or(Numbers{}),
                       .std = data.find<Numbers>("std", above(0)).value_or(Numbers{}),
                       .standardize = data.find<bool>("standardize").value_or(false),
                       .crop = read_crop(data),
                       .pad = data.find<int64_t>("pad", at_least(0).at_most(kLongestImageSide)).value_or(0),
                       .flip = data.find<bool>("flip").value_or(false),
                       .settings = data};
  if (options.standardize && !(options.mean.empty() && options.std.empty())) {
    data.refuse(options.mean.empty() ? "std" : "mean",
                "data.standardize finds it from the data: keep one of them");
  }
  return options;
}

}  // namespace lockstep
