#pragma once

#include <cstdint>
#include <string>

#include <lockstep/data/hdf5/layout.h>

namespace lockstep {

/// An open dataset whose elements only HDF5 can find. Hold the lock on HDF5 while using it.
class Hdf5Reader {
 public:
  /// It keeps up to `cached_chunks` decoded chunks. `layout` must outlive it.
  Hdf5Reader(const std::string& path, const std::string& name, const Hdf5Layout& layout,
             int64_t cached_chunks);

  /// Reads a box with these sizes whose corner is element `first`, as it is stored. A varying row arrives as
  /// an `hvl_t`.
  void read(int64_t first, const Shape& box, void* stored) const;

 private:
  std::string where_;
  const Hdf5Layout& layout_;
  Hdf5Id dataset_;
  Hdf5Id type_;
  Hdf5Id file_space_;
  Hdf5Id memory_space_;
  Hdf5Id transfer_;
};

}  // namespace lockstep
