#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {

/// How many bytes at the start of `text` make whole UTF-8 characters.
size_t valid_utf8_bytes(std::string_view text);

/// The text with U+FFFD for each broken character.
std::string repaired_utf8(std::string_view text);

/// The text on one line, with escapes for all that a terminal would obey rather than show.
std::string terminal_safe(std::string_view text);

/// The same, but line breaks stay, each followed by `indent`.
std::string terminal_safe_lines(std::string_view text, std::string_view indent = "");

/// The start of a value from a user's file, quoted for a message.
std::string quoted_excerpt(std::string_view text);

}  // namespace lockstep
