#pragma once

#include <optional>
#include <string>
#include <vector>

// How a user names a table's column.
namespace lockstep {

/// From 1, or from the end if the number is negative.
std::optional<size_t> column_numbered(const std::string& text, size_t columns);

/// By its exact name, or else by that in another letter case or Unicode form, or else by its number. Refuses
/// a name that several columns have, as a fault at `where`.
std::optional<size_t> find_column(const std::vector<std::string>& names, size_t columns,
                                  const std::string& name, const std::string& where);

[[noreturn]] void refuse_unclear_header(const std::vector<std::string>& row, const std::string& where);

/// The first few, quoted for a message.
std::string listed_columns(const std::vector<std::string>& names);

}  // namespace lockstep
