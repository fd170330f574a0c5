#include <algorithm>
#include <cctype>
#include <charconv>
#include <vector>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/units.h>
#include <lockstep/launch/supervise/sbatch_syntax.h>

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

using Duration = std::chrono::duration<double>;

constexpr std::chrono::days kLongestTime{3650};

// M, M:S, H:M:S, D-H, D-H:M or D-H:M:S.
std::optional<Duration> parse_fields(std::string_view text) {
  struct Field {
    std::string_view separator;
    double seconds;
  };
  std::vector<Field> fields{{"", 60}, {":", 1}};
  if (std::ranges::count(text, ':') == 2) fields = {{"", 3600}, {":", 60}, {":", 1}};
  if (std::ranges::count(text, '-') == 1) fields = {{"", 86400}, {"-", 3600}, {":", 60}, {":", 1}};

  Duration total(0);
  for (const auto& [separator, seconds] : fields) {
    if (!text.starts_with(separator)) return std::nullopt;
    uint32_t number = 0;
    const auto [end, problem] = std::from_chars(text.begin() + separator.size(), text.end(), number);
    if (problem != std::errc()) return std::nullopt;
    total += Duration(number * seconds);
    text = {end, text.end()};
    if (text.empty()) return total;
  }
  return std::nullopt;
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

std::chrono::minutes parse_slurm_time(std::string_view text) {
  const bool has_units = text.find_first_of("dhmsDHMS") != std::string_view::npos;
  const std::optional<Duration> time = has_units ? parse_duration(text) : parse_fields(text);
  if (!time || *time <= Duration(0) || *time > kLongestTime) {
    fail(Category::config,
         "--time is '{}', but must be a time above 0 and at most 10 years\n"
         "Give units, as in 3h50m, or one of SLURM's forms: MINUTES, HH:MM:SS or D-HH:MM:SS.",
         text);
  }
  return std::chrono::ceil<std::chrono::minutes>(*time);
}

std::string format_slurm_time(std::chrono::minutes time) {
  const int64_t hours = time.count() / 60;
  const std::string clock = fmt::format("{:02}:{:02}:00", hours % 24, time.count() % 60);
  return hours < 24 ? clock : fmt::format("{}-{}", hours / 24, clock);
}

}  // namespace lockstep
