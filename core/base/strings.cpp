#include <fmt/format.h>

#include <lockstep/core/base/strings.h>

namespace lockstep {
namespace {

// Control codes, and the marks that break lines or reorder text.
bool steers_a_terminal(uint32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || code == 0x61C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

}  // namespace

std::string terminal_safe(std::string_view text, std::string_view kept) {
  std::string safe;
  while (!text.empty()) {
    const auto [bytes, code] = first_utf8_character(text);
    if (!code) {
      for (const char byte : text.substr(0, bytes))
        safe += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
    } else if (!steers_a_terminal(*code) || kept.find(text.front()) != std::string_view::npos) {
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

std::string with_hanging_indent(std::string_view message) {
  std::string text;
  for (const char letter : message) {
    text += letter;
    if (letter == '\n') text += "  ";
  }
  return text;
}

}  // namespace lockstep
