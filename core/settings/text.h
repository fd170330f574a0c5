#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// How the text of a scalar becomes a value, whatever the locale, and how near a name is to another.
namespace lockstep {

/// true, yes, on, y or 1, and their opposites, in any letter case.
std::optional<bool> parse_bool(std::string_view text);

/// A finite decimal number such as 0.5, .5, 3e-4 or 1_000.
std::optional<double> parse_number(std::string_view text);

/// A whole number such as 12, 1_000, 1e5, 2000.0 or 0x10. Leading zeros are decimal.
std::optional<int64_t> parse_integer(std::string_view text);

/// What to tell the user about text that the functions above refuse: "must be ...".
std::string why_not_number(std::string_view text);
std::string why_not_integer(std::string_view text);

/// The shortest text that gives `value` back and that every YAML and JSON parser reads as a float.
std::string spell_number(double value);

std::string lower_case(std::string_view text);

/// The number of typos, such as a wrong, missing, extra or swapped letter, that turn `known` into `given`.
/// Nothing if there are too many for it to be a misspelling. Letter case and '-' for '_' are free.
std::optional<int> typo_distance(std::string_view given, std::string_view known);

/// Whether one name looks like a longer form of the other: max_steps and steps, learning_rate and lr.
bool related(std::string_view given, std::string_view known);

}  // namespace lockstep
