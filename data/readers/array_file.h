#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/files/element_type.h>
#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/files/spool.h>

// IDX and NPY files.
namespace lockstep {

/// What the start of an IDX or NPY file says of its array. It has at least one axis, none of them empty, and
/// under 2^62 bytes. Whether the file really holds them is for its reader to find out.
struct ArrayHeader {
  ElementType type;  ///< A boolean is a uint8, and a float may have 2 bytes.
  Shape shape;
  bool column_major = false;
  size_t header_bytes = 0;

  int64_t data_bytes() const { return element_count(shape) * type.bytes; }
};

/// These take any bytes from the start of a file, and throw a `data` error that cites `name` unless they
/// include a valid header.
ArrayHeader parse_idx_header(std::string_view bytes, std::string_view name);
ArrayHeader parse_npy_header(std::string_view bytes, std::string_view name);

/// Hands `take` the bytes of the array that `input` starts with, in row-major order and in pieces of whole
/// elements. It refuses a file with fewer or more than its header says. `scratch` must be empty.
void read_array_elements(InputStream& input, const ArrayHeader& header, Spool& scratch,
                         const std::function<void(std::string_view)>& take);

/// Refuses elements that are no ids of a vocabulary. `first` is the place of the first of them in `input`.
void check_token_ids(std::string_view bytes, ElementType type, int64_t vocabulary, const std::string& input,
                     int64_t first);

}  // namespace lockstep
