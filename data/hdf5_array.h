#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <lockstep/data/file.h>
#include <lockstep/data/hdf5_layout.h>
#include <lockstep/data/hdf5_library.h>

namespace lockstep {

/// An HDF5 dataset of whole numbers that is inspected once, and can then be closed and reopened at will.
/// Contiguous data is read straight from the file, which is many times faster than H5Dread for short samples.
class Hdf5Array {
 public:
  /// Inspects a dataset of `file`, which is open at `path` and `file_size` bytes long. It starts closed.
  Hdf5Array(hid_t file, std::string path, int64_t file_size, const std::string& name);

  const Hdf5Layout& layout() const { return layout_; }

  /// "part-07.h5, dataset /tokens".
  std::string where() const;

  /// The same, followed by the place of an element: ", index 88" or ", row 3, column 7".
  std::string where(int64_t element) const;

  /// Keeps this many decoded chunks from the next open() on.
  void cache_chunks(int64_t count) { cached_chunks_ = count; }

  void open();
  void close();

  /// Reads from element `first` on: any run of a 1-D dataset, or one whole row of a 2-D one.
  void read(int64_t first, std::span<int64_t> values);

 private:
  void read_through_hdf5(int64_t first, std::span<int64_t> values);

  std::string path_;
  std::string name_;
  int64_t file_size_;
  Hdf5Layout layout_;
  int64_t cached_chunks_ = 0;

  std::optional<InputFile> plain_file_;
  Hdf5Id dataset_;
  Hdf5Id memory_type_;
  Hdf5Id file_space_;
  Hdf5Id memory_space_;
};

}  // namespace lockstep
