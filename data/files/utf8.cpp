#include <cstdlib>
#include <memory>

#include <fmt/format.h>
#include <utf8proc.h>

#include <lockstep/core/base/strings.h>
#include <lockstep/data/files/utf8.h>

namespace lockstep {
namespace {

std::string mapped_unicode(std::string_view text, int options) {
  utf8proc_uint8_t* result = nullptr;
  const auto bytes =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(options | UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  return std::string(bytes < 0 ? text : std::string_view(reinterpret_cast<const char*>(result), bytes));
}

size_t ascii_bytes(std::string_view text) {
  return std::ranges::find_if(text, [](unsigned char byte) { return byte >= 0x80; }) - text.begin();
}

}  // namespace

size_t valid_utf8_bytes(std::string_view text) {
  size_t valid = 0;
  while ((valid += ascii_bytes(text.substr(valid))) < text.size()) {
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

std::string composed(std::string_view text) {
  return mapped_unicode(text, 0);
}

std::string folded(std::string_view text) {
  return mapped_unicode(text, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT | UTF8PROC_IGNORE);
}

std::string quoted_excerpt(std::string_view text) {
  constexpr size_t kShownBytes = 60;
  size_t shown = 0;
  while (shown < text.size() && shown < kShownBytes) shown += first_utf8_character(text.substr(shown)).bytes;
  return fmt::format("\"{}{}\"", terminal_safe(text.substr(0, shown)), shown < text.size() ? "..." : "");
}

std::string quoted_list(const std::vector<std::string>& texts, size_t most) {
  std::string list;
  for (size_t index = 0; index < std::min(texts.size(), most); ++index)
    list += (index > 0 ? ", " : "") + quoted_excerpt(texts[index]);
  return texts.size() > most ? fmt::format("{} and {} more", list, texts.size() - most) : list;
}

}  // namespace lockstep
