#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// A message whose further lines show that they belong to its first.
inline std::string with_hanging_indent(std::string_view message) {
  std::string text;
  for (const char letter : message) {
    text += letter;
    if (letter == '\n') text += "  ";
  }
  return text;
}

}  // namespace lockstep
