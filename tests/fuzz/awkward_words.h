#pragma once

#include <algorithm>
#include <array>
#include <cctype>
#include <cstddef>
#include <random>
#include <string>
#include <string_view>

namespace lockstep {

/// Replaces one word or number with a value that readers tend to get wrong. Unlike most changes of a byte,
/// this leaves the syntax intact, and so gets past the parser to the code that uses the value.
inline std::string with_awkward_word(std::string text, std::minstd_rand& random) {
  static constexpr auto kWords = std::to_array<std::string_view>({"",
                                                                  "0",
                                                                  "-1",
                                                                  "0.5",
                                                                  "1e-300",
                                                                  "1e30",
                                                                  "1e300",
                                                                  "2147483647",
                                                                  "2147483648",
                                                                  "4611686018427387904",
                                                                  "9223372036854775807",
                                                                  "-9223372036854775808",
                                                                  "18446744073709551615",
                                                                  "99999999999999999999",
                                                                  "null",
                                                                  "true",
                                                                  "[]",
                                                                  "{}",
                                                                  "\"\"",
                                                                  "x",
                                                                  "..",
                                                                  "../",
                                                                  "\\u0000",
                                                                  "\xff"});
  const auto is_letter = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '.'; };
  size_t first = random() % (text.size() + 1);
  const auto last =
      std::find_if_not(text.begin() + static_cast<std::ptrdiff_t>(first), text.end(), is_letter);
  while (first > 0 && is_letter(text[first - 1])) --first;
  return text.replace(first, last - text.begin() - first, kWords[random() % kWords.size()]);
}

}  // namespace lockstep
