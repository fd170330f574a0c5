#include <algorithm>
#include <array>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/inspect/describe_file.h>

namespace lockstep {
namespace {

constexpr size_t kMaxDescribedLinks = 200;
constexpr size_t kMaxDescribedAttributes = 20;
constexpr size_t kMaxDescribedValues = 10;

std::string describe_hdf5_type(hid_t type) {
  const std::string order = H5Tget_order(type) == H5T_ORDER_BE && H5Tget_size(type) > 1 ? "big-endian " : "";
  const size_t bits = H5Tget_size(type) * 8;
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
      return fmt::format("{}{}int{}", order, H5Tget_sign(type) == H5T_SGN_NONE ? "u" : "", bits);
    case H5T_FLOAT:
      return fmt::format("{}float{}", order, bits);
    case H5T_ENUM:
      return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, "TRUE") >= 0 ? "bool" : "enum";
    case H5T_VLEN:
      return "variable-length " + describe_hdf5_type(Hdf5Id(H5Tget_super(type)));
    case H5T_ARRAY:
      return "arrays of " + describe_hdf5_type(Hdf5Id(H5Tget_super(type)));
    case H5T_STRING:
      return "string";
    case H5T_COMPOUND:
      return "compound";
    case H5T_REFERENCE:
      return "reference";
    default:
      return "opaque";
  }
}

std::string describe_hdf5_storage(hid_t dataset, bool is_empty) {
  const Hdf5Id creation(H5Dget_create_plist(dataset));
  const H5D_layout_t layout = H5Pget_layout(creation);
  if (layout == H5D_VIRTUAL) return "virtual";
  if (H5Pget_external_count(creation) > 0) return "in external files";

  std::string storage = layout == H5D_COMPACT ? "compact" : "contiguous";
  if (layout == H5D_CHUNKED) {
    std::array<hsize_t, H5S_MAX_RANK> chunk{};
    const int rank = std::max(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data()), 0);
    storage = "chunks of " + to_string(Shape(chunk.begin(), chunk.begin() + rank));
  }
  for (int index = 0; index < H5Pget_nfilters(creation); ++index) {
    std::array<char, 32> name{};
    const H5Z_filter_t filter =
        H5Pget_filter2(creation, index, nullptr, nullptr, nullptr, name.size() - 1, name.data(), nullptr);
    storage += ", " + (filter == H5Z_FILTER_DEFLATE ? "gzip"
                       : name[0] != 0               ? terminal_safe(name.data())
                                                    : fmt::format("filter {}", filter));
    if (H5Zfilter_avail(filter) <= 0) storage += " (not installed)";
  }
  const hsize_t bytes = H5Dget_storage_size(dataset);
  if (bytes == 0 && !is_empty) return storage + ", never written";
  // Of variable-length data, HDF5 counts only the pointers.
  const Hdf5Id type(H5Dget_type(dataset));
  return H5Tget_class(type) == H5T_VLEN || H5Tis_variable_str(type) > 0
             ? storage
             : fmt::format("{}, {} bytes", storage, bytes);
}

std::string describe_hdf5_dataset(hid_t dataset) {
  std::array<hsize_t, H5S_MAX_RANK> sizes{};
  const Hdf5Id space(H5Dget_space(dataset));
  const int rank = std::max(H5Sget_simple_extent_dims(space, sizes.data(), nullptr), 0);
  return fmt::format("{} {}, {}", describe_hdf5_type(Hdf5Id(H5Dget_type(dataset))),
                     to_string(Shape(sizes.begin(), sizes.begin() + rank)),
                     describe_hdf5_storage(dataset, H5Sget_simple_extent_npoints(space) == 0));
}

std::string describe_hdf5_attributes(hid_t object) {
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5A_info_t*, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<std::string>*>(list);
    found.emplace_back(name);
    return found.size() < kMaxDescribedAttributes ? H5_ITER_CONT : H5_ITER_STOP;
  };
  const bool has_more = H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names) > 0;
  std::string lines;
  for (const std::string& name : names) {
    std::vector<std::string> values = attribute_as_texts(object, name.c_str());
    const bool is_cut = values.empty() || values.size() > kMaxDescribedValues;
    values.resize(std::min(values.size(), kMaxDescribedValues));
    for (std::string& value : values) {
      value = quoted_excerpt(value);
      value = value.substr(1, value.size() - 2);
    }
    if (is_cut) values.emplace_back("...");
    lines += fmt::format("\n    {}: {}", terminal_safe(name), fmt::join(values, ", "));
  }
  return has_more ? lines + "\n    ..." : lines;
}

std::string describe_hdf5_link(hid_t file, const std::string& name) {
  H5L_info_t link{};
  if (H5Lget_info(file, name.c_str(), &link, H5P_DEFAULT) >= 0 && link.type != H5L_TYPE_HARD) {
    std::string target(link.u.val_size + 1, '\0');
    H5Lget_val(file, name.c_str(), target.data(), link.u.val_size, H5P_DEFAULT);
    const char* other_file = nullptr;
    const char* object = target.c_str();
    if (link.type == H5L_TYPE_EXTERNAL)
      H5Lunpack_elink_val(target.data(), link.u.val_size, nullptr, &other_file, &object);
    return fmt::format("link to {}{}", terminal_safe(object),
                       other_file != nullptr ? " in " + terminal_safe(other_file) : "");
  }
  const Hdf5Id object(H5Oopen(file, name.c_str(), H5P_DEFAULT));
  if (!object.valid()) return "cannot be opened: " + terminal_safe(hdf5_reason());
  const H5I_type_t kind = H5Iget_type(object);
  return (kind == H5I_DATASET ? describe_hdf5_dataset(object)
          : kind == H5I_GROUP ? "group"
                              : "named type") +
         describe_hdf5_attributes(object);
}

}  // namespace

std::string describe_data_file(const std::filesystem::path& path, const InspectOptions& options) {
  const int64_t size = InputFile(path).size();
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(path);
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    auto& found = *static_cast<std::vector<std::string>*>(list);
    if (found.size() == kMaxDescribedLinks) return H5_ITER_STOP;
    found.emplace_back(name);
    return H5_ITER_CONT;
  };
  const Hdf5Check check{Category::data, "cannot list " + path.string()};
  const bool has_more = check(H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, add, &names)) > 0;

  std::string text =
      fmt::format("{}: HDF5, {} bytes{}", terminal_safe(path.native()), size, describe_hdf5_attributes(file));
  for (const std::string& name : names)
    text += fmt::format("\n  /{}: {}", terminal_safe(name), describe_hdf5_link(file, name));
  if (has_more) text += "\n  and more";

  InspectOptions chosen = options;
  for (const char* usual : {"tokens", "inputs"}) {
    if (chosen.dataset.empty() && H5Lexists(file, usual, H5P_DEFAULT) > 0) chosen.dataset = usual;
  }
  const bool is_asked_for =
      options.sample || options.seq_len != 0 || !(options.dataset + options.mask + options.tokenizer).empty();
  if (chosen.dataset.empty() && !is_asked_for) return text;
  if (chosen.dataset.empty()) chosen.dataset = "tokens";
  try {
    return text + "\n\n" + describe_sample(path, chosen);
  } catch (Error& error) {
    // A file whose sample cannot be read is the one whose listing is needed most.
    if (!is_asked_for)
      return text + "\n\nNo sample: " + terminal_safe(error.message.substr(0, error.message.find('\n')));
    error.message = terminal_safe_lines(error.message);
    throw;
  }
}

std::string hdf5_version() {
  const auto lock = lock_hdf5();
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return fmt::format("HDF5 {}.{}.{}", major, minor, release);
}

}  // namespace lockstep
