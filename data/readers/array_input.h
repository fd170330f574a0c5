#pragma once

#include <functional>
#include <string_view>

#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/files/spool.h>
#include <lockstep/data/readers/array_header.h>

namespace lockstep {

/// Hands `take` the bytes of the array that `input` starts with, in row-major order and in pieces of whole
/// elements. It refuses a file with fewer or more than its header says. `scratch` must be empty.
void read_array_elements(InputStream& input, const ArrayHeader& header, Spool& scratch,
                         const std::function<void(std::string_view)>& take);

}  // namespace lockstep
