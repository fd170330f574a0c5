#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string_view>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/hdf5/lzf_filter.h>

namespace lockstep {
namespace {

constexpr size_t kMetadataCacheBytes = size_t{256} << 10;
constexpr size_t kMaxListedDatasets = 20;

std::string list_datasets(hid_t file) {
  std::vector<std::string> names = hdf5_datasets_in(file, kMaxListedDatasets + 1);
  for (std::string& name : names) name.insert(0, "/");
  if (names.size() > kMaxListedDatasets) names.back() = "and more";
  return names.empty() ? "no dataset" : fmt::format("{}", fmt::join(names, ", "));
}

/// ", a link to /ids in b.h5", if that is what `name` is.
std::string describe_external_link(hid_t file, const std::string& name) {
  H5L_info_t link{};
  if (H5Lget_info(file, name.c_str(), &link, H5P_DEFAULT) < 0 || link.type != H5L_TYPE_EXTERNAL) return {};
  std::vector<char> value(link.u.val_size);
  const char* path = nullptr;
  const char* object = nullptr;
  if (H5Lget_val(file, name.c_str(), value.data(), value.size(), H5P_DEFAULT) < 0 ||
      H5Lunpack_elink_val(value.data(), value.size(), nullptr, &path, &object) < 0) {
    return {};
  }
  return fmt::format(", a link to {} in {}", object, path);
}

constexpr int64_t kMaxAttributeBytes = int64_t{1} << 20;

std::vector<std::string> attribute_strings(hid_t attribute, hid_t type, size_t count) {
  std::vector<std::string> texts;
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    if (H5Aread(attribute, type, static_cast<void*>(pointers.data())) < 0) return {};
    for (char* text : pointers) {
      texts.emplace_back(text == nullptr ? "" : text);
      H5free_memory(text);
    }
    return texts;
  }
  const size_t width = H5Tget_size(type);
  std::string bytes(count * width, '\0');
  if (H5Aread(attribute, type, bytes.data()) < 0) return {};
  for (size_t first = 0; first < bytes.size(); first += width) {
    const std::string padded = bytes.substr(first, width);
    texts.push_back(padded.substr(0, padded.find('\0')));
  }
  return texts;
}

}  // namespace

std::unique_lock<std::recursive_mutex> lock_hdf5() {
  static std::recursive_mutex mutex;
  std::unique_lock lock(mutex);
  static std::once_flag set_up;
  std::call_once(set_up, [] {
    // The library's exit handler would race with a loader thread, and crashes after a failed write.
    H5dont_atexit();
    register_lzf_filter();
  });
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return lock;
}

Hdf5Id::~Hdf5Id() {
  if (!valid()) return;
  const auto lock = lock_hdf5();
  H5Idec_ref(id_);
}

std::string hdf5_reason() {
  std::string reason = "HDF5 gives no reason";
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &reason);
  H5Eclear2(H5E_DEFAULT);  // a thread that ends does not free its stack's texts

  // A failed system call is described with its time, descriptor and buffer address. One part helps.
  constexpr std::string_view kMarker = "error message = '";
  const size_t marker = reason.find(kMarker);
  if (marker == std::string::npos) return reason;
  const size_t first = marker + kMarker.size();
  return reason.substr(first, reason.find('\'', first) - first);
}

Hdf5Id hdf5_file_access() {
  const Hdf5Check check{Category::internal, "cannot set up HDF5"};
  Hdf5Id access(check(H5Pcreate(H5P_FILE_ACCESS)));
  check(H5Pset_file_locking(access, false, true));

  // Left alone, this cache grows with a file's chunk index.
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  check(H5Pget_mdc_config(access, &cache));
  cache.initial_size = cache.min_size = cache.max_size = kMetadataCacheBytes;
  check(H5Pset_mdc_config(access, &cache));
  return access;
}

Hdf5Id open_hdf5_file(const std::string& path) {
  const Hdf5Id access = hdf5_file_access();
  Hdf5Id file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access));
  if (file.valid()) return file;
  const std::string reason = hdf5_reason();
  if (H5Fis_hdf5(path.c_str()) == 0) {
    fail(Category::data, "{} is not an HDF5 file\n`lockstep prepare text` makes one from text.", path);
  }
  fail(Category::data, "cannot open {}: {}", path, reason);
}

Hdf5Id open_hdf5_dataset(hid_t file, const std::string& path, const std::string& name, hid_t access) {
  // An external link would otherwise open its file with a lock.
  const Hdf5Id unlocked(access == H5P_DEFAULT ? H5Pcreate(H5P_DATASET_ACCESS) : H5Pcopy(access));
  H5Pset_elink_fapl(unlocked, hdf5_file_access());
  Hdf5Id dataset(H5Dopen2(file, name.c_str(), unlocked));
  if (dataset.valid()) return dataset;
  const std::string reason = hdf5_reason();
  const bool named = H5Lexists(file, name.c_str(), H5P_DEFAULT) > 0;
  const std::string problem = named ? fmt::format("cannot open dataset {} of {}{}: {}", name, path,
                                                  describe_external_link(file, name), reason)
                                    : fmt::format("{} has no dataset {}", path, name);
  fail(Category::data, "{}\nThe file holds {}.", problem, list_datasets(file));
}

std::vector<std::string> hdf5_datasets_in(hid_t file, size_t most) {
  struct List {
    std::vector<std::string> names;
    size_t most;
  } list{{}, most};
  const auto add = [](hid_t root, const char* name, const H5L_info_t*, void* data) -> herr_t {
    List& found = *static_cast<List*>(data);
    if (Hdf5Id(H5Dopen2(root, name, H5P_DEFAULT)).valid()) found.names.emplace_back(name);
    return found.names.size() < found.most ? H5_ITER_CONT : H5_ITER_STOP;
  };
  H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, add, &list);
  return list.names;
}

std::vector<std::string> attribute_as_texts(hid_t object, const char* name) {
  const Hdf5Id attribute(H5Aopen(object, name, H5P_DEFAULT));
  if (!attribute.valid()) return {};
  const Hdf5Id type(H5Aget_type(attribute));
  const hssize_t count = H5Sget_simple_extent_npoints(Hdf5Id(H5Aget_space(attribute)));
  if (count <= 0 || H5Tget_size(type) > static_cast<size_t>(kMaxAttributeBytes / count)) return {};
  if (H5Tget_class(type) == H5T_STRING) return attribute_strings(attribute, type, count);

  std::vector<double> numbers(count);
  if (H5Aread(attribute, H5T_NATIVE_DOUBLE, numbers.data()) < 0) return {};
  std::vector<std::string> texts;
  texts.reserve(count);
  for (const double number : numbers) texts.push_back(fmt::format("{}", number));
  return texts;
}

std::string attribute_as_text(hid_t object, const char* name) {
  const std::vector<std::string> texts = attribute_as_texts(object, name);
  return texts.size() == 1 ? texts.front() : "";
}

std::string hdf5_path_of(hid_t object) {
  return hdf5_text([&](char* text, size_t size) { return H5Fget_name(object, text, size); });
}

std::optional<std::string> find_referenced_file(const std::string& name, const std::string& referrer,
                                                const char* prefix_variable) {
  namespace fs = std::filesystem;
  const fs::path given(name);
  const fs::path relative = given.is_absolute() ? given.filename() : given;
  const fs::path folder = fs::path(referrer).parent_path();
  std::vector<fs::path> candidates;
  if (given.is_absolute()) candidates.push_back(given);

  constexpr std::string_view kOrigin = "${ORIGIN}";
  const char* variable = std::getenv(prefix_variable);
  std::istringstream prefixes(variable != nullptr ? variable : "");
  for (std::string prefix; std::getline(prefixes, prefix, ':');) {
    if (prefix.starts_with(kOrigin)) prefix.replace(0, kOrigin.size(), (folder / ".").native());
    candidates.push_back(prefix / relative);
  }
  candidates.insert(candidates.end(), {folder / relative, relative});

  std::error_code ignored;
  const auto found =
      std::ranges::find_if(candidates, [&](const fs::path& path) { return fs::exists(path, ignored); });
  return found == candidates.end() ? std::nullopt : std::optional(found->string());
}

}  // namespace lockstep
