#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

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

}  // namespace lockstep
