#pragma once

#include <cstdint>
#include <string>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/hdf5/number.h>

namespace lockstep {

/// How an HDF5 dataset of numbers is stored.
struct Hdf5Layout {
  Hdf5Number number;
  bool varying_rows = false;  ///< Whether each element is a row of numbers, with a length of its own.
  Shape shape;
  H5D_layout_t storage = H5D_CONTIGUOUS;
  Shape chunk;            ///< Empty unless chunked.
  bool filtered = false;  ///< Whether reading part of a chunk means decoding all of it.

  /// A varying row lies elsewhere in the file, and its element only says where.
  int64_t element_bytes() const { return varying_rows ? 16 : number.stored_bytes(); }
  int64_t chunk_count() const;
  int64_t chunk_bytes() const { return element_count(chunk) * element_bytes(); }
};

/// Describes a dataset, and refuses one that could not be read faithfully: not numbers, a missing filter, or
/// parts never written. `where` names it in messages.
Hdf5Layout inspect_layout(hid_t dataset, const std::string& where);

/// "index 88", "row 3, column 7" or "element [3, 7, 1]", for an element counted in row-major order.
std::string describe_element(const Shape& shape, int64_t element);

/// The coordinates of an element counted in row-major order.
Shape coordinates_of(const Shape& shape, int64_t element);

}  // namespace lockstep
