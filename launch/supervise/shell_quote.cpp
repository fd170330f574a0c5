#include <algorithm>
#include <cctype>

#include <lockstep/core/base/error.h>
#include <lockstep/launch/supervise/shell_quote.h>

namespace lockstep {
namespace {

bool is_control(unsigned char letter) {
  return std::iscntrl(letter) != 0;
}

bool needs_no_quotes(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::ranges::count(std::string_view("_-+=.,/"), letter) > 0;
  });
}

}  // namespace

std::string shell_quote(std::string_view text) {
  if (needs_no_quotes(text)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) {
    if (letter == '\'') {
      word += R"('\'')";
    } else if (is_control(letter)) {
      // Quotes could hold a line break, but sbatch looks for directives in the lines that would follow.
      word += fmt::format(R"('$'\x{:02x}'')", static_cast<int>(letter));
    } else {
      word += letter;
    }
  }
  return word + "'";
}

std::string directive_quote(std::string_view text) {
  if (std::ranges::any_of(text, is_control)) {
    fail(Category::config,
         "{} has a line break or another control character, which #SBATCH lines cannot hold",
         shell_quote(text));
  }
  if (needs_no_quotes(text)) return std::string(text);
  std::string word = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') word += '\\';
    word += letter;
  }
  return word + '"';
}

}  // namespace lockstep
