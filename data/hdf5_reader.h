#pragma once

#include <cstdint>
#include <string>

#include <lockstep/data/hdf5_layout.h>

namespace lockstep {

/// An open dataset whose elements only HDF5 can find. Hold the lock on HDF5 while using it.
class Hdf5Reader {
 public:
  /// It keeps up to `cached_chunks` decoded chunks. `layout` must outlive it.
  Hdf5Reader(const std::string& path, const std::string& name, const Hdf5Layout& layout,
             int64_t cached_chunks);

  /// Reads `count` elements along the last axis, as they are stored. A varying row arrives as an `hvl_t`.
  void read(int64_t first, int64_t count, void* stored) const;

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
