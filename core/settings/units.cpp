#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <string>

#include <fmt/format.h>

#include <lockstep/core/settings/text.h>
#include <lockstep/core/settings/units.h>

namespace lockstep {
namespace {

struct Unit {
  std::string_view name;
  double scale;
};

struct Quantity {
  double value;  ///< With the unit's scale applied.
  double scale;
};

/// Removes and returns the leading run of `letters`, and drops the spaces after it.
std::string_view take(std::string_view& text, std::string_view letters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(std::min(text.find_first_not_of(' ', run.size()), text.size()));
  return run;
}

/// Removes a number and its unit from the front of lower-case `text`.
std::optional<Quantity> take_quantity(std::string_view& text, std::initializer_list<Unit> units) {
  const std::optional<double> number = parse_number(take(text, "0123456789._"));
  const auto* unit = std::ranges::find(units, take(text, "abcdefghijklmnopqrstuvwxyz"), &Unit::name);
  if (!number || unit == units.end()) return std::nullopt;
  return Quantity{*number * unit->scale, unit->scale};
}

std::optional<double> sum_of_times(std::string_view text) {
  const std::initializer_list<Unit> units{{"d", 86400}, {"h", 3600}, {"m", 60},    {"min", 60},
                                          {"s", 1},     {"sec", 1},  {"ms", 0.001}};
  double total = 0;
  double previous_scale = HUGE_VAL;
  do {
    const std::optional<Quantity> part = take_quantity(text, units);
    if (!part || part->scale >= previous_scale) return std::nullopt;
    total += part->value;
    previous_scale = part->scale;
  } while (!text.empty());
  return total;
}

}  // namespace

std::optional<std::chrono::duration<double>> parse_duration(std::string_view text) {
  std::optional<double> seconds = parse_number(text);
  if (!seconds) seconds = sum_of_times(lower_case(text));
  if (!seconds || *seconds < 0) return std::nullopt;
  return std::chrono::duration<double>(*seconds);
}

std::optional<int64_t> parse_size(std::string_view text) {
  if (const std::optional<int64_t> bytes = parse_integer(text)) return *bytes >= 0 ? bytes : std::nullopt;
  const std::initializer_list<Unit> units{{"b", 1},        {"kib", 0x1p10}, {"mib", 0x1p20},
                                          {"gib", 0x1p30}, {"tib", 0x1p40}, {"kb", 1e3},
                                          {"mb", 1e6},     {"gb", 1e9},     {"tb", 1e12}};
  const std::string lower = lower_case(text);
  std::string_view rest = lower;
  const std::optional<Quantity> size = take_quantity(rest, units);
  if (!size || !rest.empty() || size->value >= 0x1p63) return std::nullopt;
  return std::llround(size->value);
}

std::string format_size(size_t bytes) {
  auto amount = static_cast<double>(bytes);
  constexpr std::array kNames{"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kNames.size(); ++unit) amount /= 1024;
  return fmt::format("{:.{}f} {}", amount, unit == 0 ? 0 : 2, kNames[unit]);
}

std::string format_quantity(double amount, std::string_view unit) {
  std::string_view prefix;
  for (const std::string_view larger : {"k", "M", "G", "T", "P", "E"}) {
    if (amount < 999.95) break;
    amount /= 1000;
    prefix = larger;
  }
  return fmt::format("{:.4g} {}{}", amount, prefix, unit);
}

}  // namespace lockstep
