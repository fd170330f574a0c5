#include <algorithm>
#include <array>
#include <vector>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/data/hdf5/layout.h>

namespace lockstep {
namespace {

Hdf5Layout layout_of_elements(Hdf5Id type, const std::string& where) {
  const bool varying_rows = H5Tget_class(type) == H5T_VLEN;
  if (varying_rows) type = Hdf5Id(H5Tget_super(type));
  return {.number = Hdf5Number(std::move(type), where), .varying_rows = varying_rows};
}

class Inspector {
 public:
  Inspector(hid_t dataset, const std::string& where)
      : dataset_(dataset),
        where_(where),
        check_{Category::data, "cannot read " + where},
        space_(check_(H5Dget_space(dataset))),
        creation_(check_(H5Dget_create_plist(dataset))),
        layout_(layout_of_elements(Hdf5Id(check_(H5Dget_type(dataset))), where)) {}

  Hdf5Layout inspect() && {
    read_shape();
    read_storage();
    check_filters();
    if (element_count(layout_.shape) > 0 && is_stored_within()) check_written();
    return std::move(layout_);
  }

 private:
  void read_shape() {
    std::vector<hsize_t> sizes(check_(H5Sget_simple_extent_ndims(space_)));
    check_(H5Sget_simple_extent_dims(space_, sizes.data(), nullptr));
    int64_t bytes = sizeof(long double);
    for (const hsize_t size : sizes) {
      if (__builtin_mul_overflow(bytes, std::max<hsize_t>(size, 1), &bytes)) {
        fail(Category::data, "{} claims more elements than a file can hold", where_);
      }
    }
    layout_.shape.assign(sizes.begin(), sizes.end());
  }

  void read_storage() {
    layout_.storage = check_(H5Pget_layout(creation_));
    if (layout_.storage != H5D_CHUNKED) return;
    std::vector<hsize_t> sizes(layout_.shape.size());
    check_(H5Pget_chunk(creation_, narrow<int>(sizes.size()), sizes.data()));
    layout_.chunk.assign(sizes.begin(), sizes.end());
  }

  void check_filters() {
    const int filters = check_(H5Pget_nfilters(creation_));
    layout_.filtered = filters > 0;
    for (int index = 0; index < filters; ++index) {
      std::array<char, 64> name{};
      const H5Z_filter_t filter = check_(
          H5Pget_filter2(creation_, index, nullptr, nullptr, nullptr, name.size() - 1, name.data(), nullptr));
      if (H5Zfilter_avail(filter) > 0) continue;
      fail(Category::data,
           "{} needs the HDF5 filter {} ({}), which is not installed\n"
           "Install its plugin, or set HDF5_PLUGIN_PATH to the folder that holds it.",
           where_, filter, name.data());
    }
  }

  bool is_stored_within() const {
    return layout_.storage != H5D_VIRTUAL && check_(H5Pget_external_count(creation_)) == 0;
  }

  // HDF5 reads storage that was never allocated as fill values, and reports success.
  void check_written() const {
    constexpr std::string_view kHint = "Did the program that made the file stop early?";
    if (layout_.chunk.empty()) {
      H5D_space_status_t status{};
      check_(H5Dget_space_status(dataset_, &status));
      if (status == H5D_SPACE_STATUS_NOT_ALLOCATED) {
        fail(Category::data, "{} was created but never written\n{}", where_, kHint);
      }
      return;
    }
    hsize_t written = 0;
    check_(H5Dget_num_chunks(dataset_, space_, &written));
    if (std::cmp_less(written, layout_.chunk_count())) {
      fail(Category::data, "{} has only {} of its {} chunks written\n{}", where_, written,
           layout_.chunk_count(), kHint);
    }
  }

  hid_t dataset_;
  std::string where_;
  Hdf5Check check_;
  Hdf5Id space_;
  Hdf5Id creation_;
  Hdf5Layout layout_;
};

}  // namespace

int64_t Hdf5Layout::chunk_count() const {
  int64_t count = 1;
  for (size_t axis = 0; axis < chunk.size(); ++axis) count *= ceil_div(shape[axis], chunk[axis]);
  return count;
}

Hdf5Layout inspect_layout(hid_t dataset, const std::string& where) {
  return Inspector(dataset, where).inspect();
}

std::string describe_element(const Shape& shape, int64_t element) {
  if (shape.size() <= 1) return fmt::format("index {}", element);
  const Shape place = coordinates_of(shape, element);
  if (shape.size() == 2) return fmt::format("row {}, column {}", place[0], place[1]);
  return "element " + to_string(place);
}

Shape coordinates_of(const Shape& shape, int64_t element) {
  Shape place(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) place[axis] = element % shape[axis];
  return place;
}

}  // namespace lockstep
