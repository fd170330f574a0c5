#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <hdf5.h>

#include <lockstep/core/base/error.h>

namespace lockstep {

/// Hold this around every call into HDF5, which is not thread-safe in all builds. It also stops the library
/// from printing errors on this thread.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock_hdf5();

/// Owns an HDF5 identifier of any kind.
class Hdf5Id {
 public:
  Hdf5Id() = default;
  explicit Hdf5Id(hid_t id) : id_(id) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(other.release()) {}
  Hdf5Id& operator=(Hdf5Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Hdf5Id();

  operator hid_t() const { return id_; }
  bool valid() const { return id_ >= 0; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// Why the last HDF5 call on this thread failed.
std::string hdf5_reason();

/// Passes on the result of an HDF5 call, or throws "<failure>: <reason>" for a negative one.
struct Hdf5Check {
  template <class Result>
  Result operator()(Result result) const {
    if (result < 0) fail(category, "{}: {}", failure, hdf5_reason());
    return result;
  }

  Category category;
  std::string failure;
};

/// The text from an HDF5 call that takes a buffer and its size, and returns the text's length.
template <class Call>
std::string hdf5_text(const Call& call) {
  const Hdf5Check check{Category::data, "cannot read a name in an HDF5 file"};
  std::string text(check(call(nullptr, 0)), '\0');
  check(call(text.data(), text.size() + 1));
  return text;
}

/// File access properties with no file locks, which cluster file systems often refuse, and a small cache.
Hdf5Id hdf5_file_access();

/// Opens a file for reading.
Hdf5Id open_hdf5_file(const std::string& path);

/// Opens a dataset, or fails with a list of those that the file at `path` does hold.
Hdf5Id open_hdf5_dataset(hid_t file, const std::string& path, const std::string& name,
                         hid_t access = H5P_DEFAULT);

/// The names of a file's datasets, in order, up to `most`.
std::vector<std::string> hdf5_datasets_in(hid_t file, size_t most);

/// The strings or numbers of an attribute as text. There are none if it is absent, large or of another type.
std::vector<std::string> attribute_as_texts(hid_t object, const char* name);

/// The same for an attribute of one value, and else the empty string.
std::string attribute_as_text(hid_t object, const char* name);

/// The path of the file that holds an object. Behind an external link it is not the one that was opened.
std::string hdf5_path_of(hid_t object);

/// Finds a file that the HDF5 file at `referrer` names: at its absolute path, under the folders that the
/// environment variable lists, beside `referrer`, or in the working directory.
std::optional<std::string> find_referenced_file(const std::string& name, const std::string& referrer,
                                                const char* prefix_variable);

}  // namespace lockstep
