#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

using CsvRow = std::vector<std::string>;

/// Cuts the first row of `text` into trimmed fields, with RFC 4180's quoting. While a quote is open, `more`
/// appends a line to `text` if there is one. Returns what is wrong with the quotes, if anything.
std::optional<std::string> split_quoted(const std::string& text, char delimiter, CsvRow& fields,
                                        const std::function<bool()>& more);

/// The fields of the first line as they stand, where a quote is like any letter.
CsvRow split_unquoted(std::string_view text, char delimiter);

/// Whether a row of several lines is just as good a table when its quotes are taken for letters. Then two
/// stray quotes may have joined rows.
bool may_be_several_rows(std::string_view text, char delimiter, size_t width);

/// Without the spaces and tabs at its ends.
std::string_view unpadded(std::string_view field);

/// A field's value, which may be infinite or NaN, if it is a number, true or false.
std::optional<double> csv_number(std::string_view field, bool decimal_comma);

/// The delimiter of a table, from the first two rows of `start`. Only a table of numbers can have spaces.
char find_delimiter(std::string_view start, bool has_numbers, bool decimal_comma);

}  // namespace lockstep
