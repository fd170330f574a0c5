#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/data/files/open_files.h>
#include <lockstep/data/hdf5/extents.h>
#include <lockstep/data/hdf5/layout.h>
#include <lockstep/data/hdf5/packed_numbers.h>
#include <lockstep/data/hdf5/reader.h>
#include <lockstep/data/hdf5/virtual.h>

namespace lockstep {

/// An HDF5 dataset of numbers, however it is stored. It is inspected once, opens its files when it is
/// read, and never gives a value that they do not hold.
class Hdf5Array {
 public:
  /// Inspects a dataset of `file`, which is open at `path`: hold the lock on HDF5 meanwhile. `depth` counts
  /// the virtual datasets above it.
  Hdf5Array(hid_t file, const std::string& path, const std::string& name, OpenFiles& files, int depth = 0);
  Hdf5Array(const Hdf5Array&) = delete;
  Hdf5Array& operator=(const Hdf5Array&) = delete;

  const Hdf5Layout& layout() const { return layout_; }

  /// "part-07.h5, dataset /tokens".
  std::string where() const;

  /// The same, followed by the place of an element: ", index 88" or ", row 3, column 7".
  std::string where(int64_t element) const;

  /// The same for a place in a varying row.
  std::string where(int64_t row, int64_t column) const;

  /// The arrays that store its elements: itself, unless it is virtual.
  std::vector<Hdf5Array*> stores();

  /// Whether its attributes, or its sources', give stored numbers other values.
  bool is_packed() const;

  /// Whether they say which numbers stand for a missing value.
  bool marks_missing() const;

  /// Whether all that is read is known to be an integer. A virtual dataset's sources may have other types.
  bool gives_integers() const {
    return !virtual_ && !layout_.number.is_floating() && !is_packed() && !marks_missing();
  }

  /// Whether reading this store takes an open HDF5 dataset, and not only a descriptor.
  bool needs_library() const { return extents_.empty() && element_count(layout_.shape) > 0; }

  /// Keeps this many decoded chunks from the next time that it opens.
  void cache_chunks(int64_t count) { cached_chunks_ = count; }

  /// Reads from element `first` on, in row-major order. A number that is not whole is an error.
  void read(int64_t first, std::span<int64_t> values);

  /// The same for any numbers, which are unpacked. A missing one is NaN.
  void read(int64_t first, std::span<double> values);

  /// Reads all elements whose index along `axis` is one of the `count` from `first` on, in row-major order.
  void read_slab(size_t axis, int64_t first, int64_t count, std::span<double> values);

  /// Reads one of its varying rows, and resizes `values` to it.
  void read_row(int64_t row, std::vector<int64_t>& values);

 private:
  Hdf5Array(Hdf5Id dataset, PlainFile& file, const std::string& name, OpenFiles& files, int depth);

  Hdf5Array& source_at(const std::string& path, const std::string& name, int depth);
  template <class Value>
  void read_from_sources(int64_t first, std::span<Value> values);
  const std::byte* read_stored(int64_t first, int64_t count);
  const Hdf5Reader& reader();

  OpenFiles& files_;
  PlainFile& file_;
  std::string name_;
  Hdf5Layout layout_;
  Hdf5Extents extents_;
  PackedNumbers packing_;

  int64_t cached_chunks_ = 0;
  std::unique_ptr<Hdf5Reader> reader_;

  std::map<std::pair<std::string, std::string>, std::unique_ptr<Hdf5Array>> sources_;  // By path and name.
  std::optional<VirtualMap> virtual_;
};

}  // namespace lockstep
