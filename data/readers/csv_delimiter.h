#pragma once

#include <string_view>

namespace lockstep {

/// The delimiter of a table, from the first two rows of `start`. Only a table of numbers can have spaces.
char find_delimiter(std::string_view start, bool has_numbers, bool decimal_comma);

}  // namespace lockstep
