#include <algorithm>
#include <cmath>
#include <limits>

#include <lockstep/core/settings/text.h>
#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/hdf5/packed_numbers.h>

namespace lockstep {
namespace {

/// None if it is absent. It must have `count` numbers, unless that is 0.
std::vector<double> attribute_numbers(hid_t dataset, const char* name, hssize_t count,
                                      const std::string& where) {
  constexpr hssize_t kMostNumbers = 1024;
  if (H5Aexists(dataset, name) <= 0) return {};
  const Hdf5Id attribute(H5Aopen(dataset, name, H5P_DEFAULT));
  const hssize_t found = H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute)));
  std::vector<double> numbers(std::clamp<hssize_t>(found, 1, kMostNumbers));
  if (found != (count > 0 ? count : std::ssize(numbers)) ||
      H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers.data()) < 0) {
    fail(Category::data, "the attribute {} of {} must be {}\nCorrect it, or remove it.", name, where,
         count == 1   ? "one number"
         : count == 2 ? "two numbers"
                      : "numbers");
  }
  return numbers;
}

// Without `_FillValue`, netCDF fills what was never written with a default, which only HDF5's own fill value
// shows. Its variables have dimensions attached. Bytes have no number to spare for that.
std::optional<double> default_netcdf_fill(hid_t dataset, const Hdf5Number& number) {
  if (number.stored_bytes() == 1 || H5Aexists(dataset, "DIMENSION_LIST") <= 0) return std::nullopt;
  double fill = 0;
  H5Pget_fill_value(Hdf5Id(H5Dget_create_plist(dataset)), H5T_NATIVE_DOUBLE, &fill);
  return fill == 0 ? std::nullopt : std::optional(fill);
}

}  // namespace

PackedNumbers::PackedNumbers(hid_t dataset, const Hdf5Number& number, const std::string& where) {
  const auto numbers = [&](const char* name, hssize_t count) {
    return attribute_numbers(dataset, name, count, where);
  };
  for (const double scale : numbers("scale_factor", 1)) scale_ = scale;
  for (const double offset : numbers("add_offset", 1)) offset_ = offset;
  if (!number.is_floating() && lower_case(attribute_as_text(dataset, "_Unsigned")) == "true")
    wrap_ = std::ldexp(1, static_cast<int>(8 * number.stored_bytes()));

  // Writers give a float32 dataset's marks as doubles too, and 1e20 is another number in each type.
  const auto as_stored = [&](double mark) {
    const bool is_single = number.is_floating() && number.stored_bytes() == sizeof(float) &&
                           std::abs(mark) <= std::numeric_limits<float>::max();
    return is_single ? static_cast<float>(mark) : as_unsigned(mark);
  };
  for (const char* name : {"_FillValue", "missing_value"}) {
    for (const double mark : numbers(name, 0)) missing_.push_back(as_stored(mark));
  }
  if (const auto fill = default_netcdf_fill(dataset, number)) missing_.push_back(as_stored(*fill));
  for (const double least : numbers("valid_min", 1)) least_ = as_stored(least);
  for (const double most : numbers("valid_max", 1)) most_ = as_stored(most);
  if (const std::vector<double> range = numbers("valid_range", 2); !range.empty()) {
    least_ = as_stored(range[0]);
    most_ = as_stored(range[1]);
  }
}

bool PackedNumbers::marks_missing() const {
  return !missing_.empty() || least_ || most_;
}

void PackedNumbers::unpack(std::span<double> numbers) const {
  if (!changes_values() && !marks_missing()) return;
  for (double& number : numbers) {
    const double stored = as_unsigned(number);
    const bool is_missing = std::ranges::find(missing_, stored) != missing_.end() ||
                            stored < least_.value_or(stored) || stored > most_.value_or(stored);
    number = is_missing ? std::numeric_limits<double>::quiet_NaN() : stored * scale_ + offset_;
  }
}

}  // namespace lockstep
