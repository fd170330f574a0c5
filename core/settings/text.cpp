#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include <fmt/format.h>

#include <lockstep/core/settings/text.h>

namespace lockstep {
namespace {

constexpr double kLargestExactInteger = 0x1p53;

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

/// The text as std::from_chars wants it: without a plus sign, or underscores between digits.
std::string bare(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (text[i] != '_' || !between_digits) result += text[i];
  }
  return result;
}

template <class T, class... Format>
std::optional<T> parse_whole_text(std::string_view text, Format... format) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, format...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

/// 2.000 is two to some people and two thousand to others.
bool may_group_thousands(std::string_view text) {
  const size_t point = text.find('.');
  return point >= 1 && point <= 3 && text.size() == point + 4 && text[0] != '0' &&
         std::ranges::all_of(text.substr(point + 1), is_digit);
}

bool has_digits_and_comma(std::string_view text) {
  return text.find(',') != std::string_view::npos && std::ranges::any_of(text, is_digit);
}

std::string normalised(std::string_view name) {
  std::string result = lower_case(name);
  std::ranges::replace(result, '-', '_');
  return result;
}

/// Edit distance, with a swap of neighbours counted as one edit.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<size_t>> cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) cost[i][0] = i;
  for (size_t j = 0; j <= b.size(); ++j) cost[0][j] = j;
  for (size_t i = 1; i <= a.size(); ++i) {
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      cost[i][j] = std::min({replace, cost[i - 1][j] + 1, cost[i][j - 1] + 1});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a.size()][b.size()];
}

std::string initials(std::string_view name) {
  std::string result;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == '_') result += name[i];
  }
  return result;
}

bool abbreviates(const std::string& shorter, const std::string& longer) {
  if (shorter.size() < 2) return false;
  const bool is_word = ("_" + longer + "_").find("_" + shorter + "_") != std::string::npos;
  return is_word || shorter == initials(longer) || (shorter.size() >= 3 && longer.starts_with(shorter));
}

}  // namespace

std::optional<bool> parse_bool(std::string_view text) {
  constexpr std::array<std::string_view, 5> kTrue{"true", "yes", "on", "y", "1"};
  constexpr std::array<std::string_view, 5> kFalse{"false", "no", "off", "n", "0"};
  const std::string word = lower_case(text);
  if (std::ranges::count(kTrue, word) > 0) return true;
  if (std::ranges::count(kFalse, word) > 0) return false;
  return std::nullopt;
}

std::optional<double> parse_number(std::string_view text) {
  const std::optional<double> value = parse_whole_text<double>(bare(text));
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  const std::string digits = bare(text);
  if (digits.starts_with("0x") && !digits.starts_with("0x-")) {
    return parse_whole_text<int64_t>(std::string_view(digits).substr(2), 16);
  }
  if (const std::optional<int64_t> value = parse_whole_text<int64_t>(digits)) return value;

  const std::optional<double> value = parse_number(digits);
  if (!value || *value != std::trunc(*value) || std::abs(*value) >= kLargestExactInteger) return std::nullopt;
  if (may_group_thousands(digits)) return std::nullopt;
  return static_cast<int64_t>(*value);
}

std::string why_not_number(std::string_view text) {
  if (has_digits_and_comma(text)) {
    return "must be a number with no comma: write decimals as 0.5, thousands as 1000 and a list as [1, 2]";
  }
  return "must be a finite number, such as 0.5 or 3e-4";
}

std::string why_not_integer(std::string_view text) {
  if (has_digits_and_comma(text) || may_group_thousands(text)) {
    return "must be a whole number with no comma or point: write thousands as 1000 or 1_000";
  }
  const std::optional<double> value = parse_number(text);
  if (value && std::abs(*value) >= kLargestExactInteger) {
    return "must be a whole number below 2^63, in plain digits if it is above 2^53";
  }
  return "must be a whole number";
}

std::string spell_number(double value) {
  std::string text = fmt::format("{}", value);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return result;
}

std::optional<int> typo_distance(std::string_view given, std::string_view known) {
  const size_t allowed = std::clamp<size_t>(known.size() / 3, 1, 3);
  if (given.size() > known.size() + allowed) return std::nullopt;
  const size_t distance = edit_distance(normalised(given), normalised(known));
  if (distance > allowed) return std::nullopt;
  return static_cast<int>(distance);
}

bool related(std::string_view given, std::string_view known) {
  const std::string a = normalised(given);
  const std::string b = normalised(known);
  return abbreviates(a, b) || abbreviates(b, a);
}

}  // namespace lockstep
