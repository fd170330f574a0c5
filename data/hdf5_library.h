#pragma once

#include <mutex>
#include <string>
#include <utility>

#include <hdf5.h>

#include <lockstep/core/error.h>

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

/// File access properties with no file locks, which cluster file systems often refuse, and a small cache.
Hdf5Id hdf5_file_access();

/// Opens a file for reading.
Hdf5Id open_hdf5_file(const std::string& path);

/// Opens a dataset, or fails with a list of those that the file at `path` does hold.
Hdf5Id open_hdf5_dataset(hid_t file, const std::string& path, const std::string& name,
                         hid_t access = H5P_DEFAULT);

}  // namespace lockstep
