#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <lockstep/core/tensor_spec.h>
#include <lockstep/data/element_type.h>
#include <lockstep/data/hdf5_library.h>

namespace lockstep {

/// How an HDF5 dataset of numbers is stored.
struct Hdf5Layout {
  Shape shape;
  ElementType type;               ///< Of the elements as they are read. An enum counts as its integers.
  bool converted = false;         ///< Whether the stored type is unusual, so that HDF5 widens it to `type`.
  int64_t stored_bytes = 0;       ///< Of one element in the file.
  Shape chunk;                    ///< Empty unless chunked.
  bool filtered = false;          ///< Whether reading part of a chunk means decoding all of it.
  std::optional<int64_t> offset;  ///< Where the elements start, if they lie in the file as one plain run.

  int64_t chunk_count() const;
  int64_t chunk_bytes() const { return element_count(chunk) * stored_bytes; }
};

/// Describes a dataset of the file at `path`, and refuses one that could not be read faithfully: not numbers,
/// a missing filter, or parts never written. `where` names it in messages.
Hdf5Layout inspect_layout(hid_t dataset, const std::string& path, const std::string& where);

/// The memory type with which H5Dread delivers elements of `layout.type`.
Hdf5Id memory_type_of(hid_t dataset, const Hdf5Layout& layout);

}  // namespace lockstep
