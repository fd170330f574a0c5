#include <cstdint>
#include <optional>

#include <fmt/format.h>

#include <lockstep/data/utf8.h>

namespace lockstep {
namespace {

struct Utf8Character {
  size_t bytes;
  std::optional<uint32_t> code;  // none if it is broken
};

Utf8Character first_utf8_character(std::string_view text) {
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

// Control codes, and the marks that break lines or reorder text.
bool steers_a_terminal(uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x61C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

size_t valid_utf8_bytes(std::string_view text) {
  size_t valid = 0;
  while (valid < text.size()) {
    const Utf8Character character = first_utf8_character(text.substr(valid));
    if (!character.code) break;
    valid += character.bytes;
  }
  return valid;
}

std::string repaired_utf8(std::string_view text) {
  std::string repaired;
  while (!text.empty()) {
    const Utf8Character character = first_utf8_character(text);
    repaired += character.code ? text.substr(0, character.bytes) : "\uFFFD";
    text.remove_prefix(character.bytes);
  }
  return repaired;
}

std::string terminal_safe(std::string_view text) {
  std::string safe;
  while (!text.empty()) {
    const auto [bytes, code] = first_utf8_character(text);
    if (!code) {
      for (const char byte : text.substr(0, bytes))
        safe += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else if (!steers_a_terminal(*code)) {
      safe += text.substr(0, bytes);
    } else if (*code == '\n' || *code == '\r' || *code == '\t') {
      safe += *code == '\n' ? "\\n" : *code == '\r' ? "\\r" : "\\t";
    } else {
      safe += fmt::format("\\u{:04x}", *code);
    }
    text.remove_prefix(bytes);
  }
  return safe;
}

std::string terminal_safe_lines(std::string_view text, std::string_view indent) {
  std::string safe;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    safe += fmt::format("{}\n{}", terminal_safe(text.substr(0, end)), indent);
    text.remove_prefix(end + 1);
  }
  return safe + terminal_safe(text);
}

std::string quoted_excerpt(std::string_view text) {
  constexpr size_t kShownBytes = 60;
  size_t shown = 0;
  while (shown < text.size() && shown < kShownBytes) shown += first_utf8_character(text.substr(shown)).bytes;
  return fmt::format("\"{}{}\"", terminal_safe(text.substr(0, shown)), shown < text.size() ? "..." : "");
}

}  // namespace lockstep
