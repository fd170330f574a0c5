#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/base/strings.h>

namespace lockstep {

/// How many bytes at the start of `text` make whole UTF-8 characters.
size_t valid_utf8_bytes(std::string_view text);

/// The text with U+FFFD for each broken character.
std::string repaired_utf8(std::string_view text);

/// In Unicode's form NFC, where é is one character however it was typed. Text that is not UTF-8 stays as it
/// is.
std::string composed(std::string_view text);

/// For comparing names: the same, and also without letter case, invisible marks and variants such as ² for 2.
std::string folded(std::string_view text);

/// The start of a value from a user's file, quoted for a message.
std::string quoted_excerpt(std::string_view text);

/// Such excerpts of the first `most` texts, and the count of the others.
std::string quoted_list(const std::vector<std::string>& texts, size_t most);

}  // namespace lockstep
