#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Text on its way to a terminal or into a message.
namespace lockstep {

struct Utf8Character {
  size_t bytes;
  std::optional<uint32_t> code;  ///< None if it is broken.
};

/// The text must not be empty.
inline Utf8Character first_utf8_character(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {1};
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  uint32_t code = lead & (0x7FU >> bytes);
  for (size_t index = 1; index < bytes; ++index, low = 0x80, high = 0xBF) {
    if (index == text.size()) return {index};
    const auto next = static_cast<uint8_t>(text[index]);
    if (next < low || next > high) return {index};
    code = code << 6 | (next & 0x3FU);
  }
  return {bytes, code};
}

/// The text on one line, with escapes for all that a terminal would obey rather than show. The control
/// characters in `kept` stay as they are.
std::string terminal_safe(std::string_view text, std::string_view kept = "");

/// The same, but line breaks stay, each followed by `indent`.
std::string terminal_safe_lines(std::string_view text, std::string_view indent = "");

/// A message whose further lines show that they belong to its first.
std::string with_hanging_indent(std::string_view message);

}  // namespace lockstep
