#include <algorithm>
#include <array>
#include <vector>

#include <lockstep/core/arithmetic.h>
#include <lockstep/data/hdf5_layout.h>

namespace lockstep {
namespace {

using Kind = ElementType::Kind;

bool is_standard(hid_t type) {
  const std::array standard = {H5T_STD_I8LE,  H5T_STD_I8BE,   H5T_STD_U8LE,   H5T_STD_U8BE,   H5T_STD_I16LE,
                               H5T_STD_I16BE, H5T_STD_U16LE,  H5T_STD_U16BE,  H5T_STD_I32LE,  H5T_STD_I32BE,
                               H5T_STD_U32LE, H5T_STD_U32BE,  H5T_STD_I64LE,  H5T_STD_I64BE,  H5T_STD_U64LE,
                               H5T_STD_U64BE, H5T_IEEE_F32LE, H5T_IEEE_F32BE, H5T_IEEE_F64LE, H5T_IEEE_F64BE};
  return std::ranges::any_of(standard, [&](hid_t candidate) { return H5Tequal(type, candidate) > 0; });
}

std::string_view describe_class(H5T_class_t type_class) {
  switch (type_class) {
    case H5T_STRING:
      return "strings";
    case H5T_VLEN:
      return "rows of varying length";
    case H5T_COMPOUND:
      return "records";
    default:
      return "elements of an unusual type";
  }
}

class Inspector {
 public:
  Inspector(hid_t dataset, const std::string& where)
      : dataset_(dataset),
        where_(where),
        check_{Category::data, "cannot read " + where},
        space_(check_(H5Dget_space(dataset))),
        creation_(check_(H5Dget_create_plist(dataset))) {}

  Hdf5Layout inspect(const std::string& path) {
    read_shape();
    read_type();
    read_storage();
    check_filters();
    if (element_count(layout_.shape) > 0) check_written();
    find_offset(path);
    return layout_;
  }

 private:
  void read_shape() {
    std::vector<hsize_t> sizes(check_(H5Sget_simple_extent_ndims(space_)));
    check_(H5Sget_simple_extent_dims(space_, sizes.data(), nullptr));
    int64_t bytes = sizeof(int64_t);
    for (const hsize_t size : sizes) {
      if (__builtin_mul_overflow(bytes, std::max<hsize_t>(size, 1), &bytes)) {
        fail(Category::data, "{} claims more elements than a file can hold", where_);
      }
    }
    layout_.shape.assign(sizes.begin(), sizes.end());
  }

  void read_type() {
    Hdf5Id type(check_(H5Dget_type(dataset_)));
    if (H5Tget_class(type) == H5T_ENUM) type = Hdf5Id(check_(H5Tget_super(type)));
    const H5T_class_t type_class = H5Tget_class(type);
    if ((type_class != H5T_INTEGER && type_class != H5T_FLOAT) || H5Tget_precision(type) > 64) {
      fail(Category::data, "{} holds {}, where numbers of up to 64 bits were expected", where_,
           describe_class(type_class));
    }
    layout_.type.kind = type_class == H5T_FLOAT             ? Kind::floating
                        : H5Tget_sign(type) == H5T_SGN_NONE ? Kind::unsigned_integer
                                                            : Kind::signed_integer;
    layout_.stored_bytes = narrow<int64_t>(H5Tget_size(type));
    layout_.converted = !is_standard(type);
    if (layout_.converted) return;
    layout_.type.bytes = layout_.stored_bytes;
    layout_.type.swapped = H5Tget_order(type) != H5Tget_order(H5T_NATIVE_INT);
  }

  void read_storage() {
    const H5D_layout_t storage = check_(H5Pget_layout(creation_));
    if (storage == H5D_VIRTUAL) {
      fail(Category::data,
           "{} is virtual, so a missing part would read as fill values\nList the files that it refers to.",
           where_);
    }
    if (storage != H5D_CHUNKED) return;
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

  void find_offset(const std::string& path) {
    // Behind an external link, the offset would be into another file.
    std::string owner(check_(H5Fget_name(dataset_, nullptr, 0)), '\0');
    check_(H5Fget_name(dataset_, owner.data(), owner.size() + 1));
    if (owner != path || layout_.converted) return;
    const haddr_t offset = H5Dget_offset(dataset_);
    if (std::in_range<int64_t>(offset)) layout_.offset = static_cast<int64_t>(offset);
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

Hdf5Layout inspect_layout(hid_t dataset, const std::string& path, const std::string& where) {
  return Inspector(dataset, where).inspect(path);
}

Hdf5Id memory_type_of(hid_t dataset, const Hdf5Layout& layout) {
  if (!layout.converted) return Hdf5Id(H5Dget_type(dataset));
  if (layout.type.kind == Kind::floating) return Hdf5Id(H5Tcopy(H5T_NATIVE_DOUBLE));
  return Hdf5Id(H5Tcopy(layout.type.kind == Kind::signed_integer ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64));
}

}  // namespace lockstep
