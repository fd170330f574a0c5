#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/files/open_files.h>
#include <lockstep/data/hdf5/layout.h>

namespace lockstep {

/// Where a dataset's elements lie as plain runs of bytes: in its own file, or in external ones. Reading them
/// there is many times faster than H5Dread for short samples, and takes a descriptor but no cache.
class Hdf5Extents {
 public:
  /// Finds none if only HDF5 can read the dataset. Refuses an external file that is missing or too short.
  Hdf5Extents(hid_t dataset, const Hdf5Layout& layout, const std::string& where, OpenFiles& files);

  bool empty() const { return extents_.empty(); }

  /// Fills `bytes` from the dataset's byte `first` on.
  void read(int64_t first, std::span<std::byte> bytes) const;

 private:
  struct Extent {
    PlainFile* file;
    int64_t offset;
    int64_t first;  // In the dataset.
    int64_t end;
  };

  int64_t size() const { return empty() ? 0 : extents_.back().end; }
  void append(PlainFile& file, int64_t offset, int64_t bytes);
  void find_external(hid_t dataset, hid_t creation, int64_t bytes, const std::string& where,
                     OpenFiles& files);
  void find_chunks(hid_t dataset, const Hdf5Layout& layout, PlainFile& file);

  std::vector<Extent> extents_;
};

}  // namespace lockstep
