#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/table_columns.h>

namespace lockstep {

std::optional<size_t> column_numbered(const std::string& text, size_t columns) {
  const auto count = static_cast<int64_t>(columns);
  const int64_t number = parse_integer(text).value_or(0);
  if (number == 0 || number > count || number < -count) return std::nullopt;
  return number > 0 ? number - 1 : count + number;
}

std::optional<size_t> find_column(const std::vector<std::string>& names, size_t columns,
                                  const std::string& name, const std::string& where) {
  const bool is_exact = std::ranges::count(names, name) > 0;
  const auto matches = [&](const std::string& other) {
    return is_exact ? other == name : folded(other) == folded(name);
  };
  const auto count = std::ranges::count_if(names, matches);
  if (count > 1)
    fail(Category::data, "{}: {} columns are named {}\nGive the number of one.", where, count,
         quoted_excerpt(name));
  if (count == 1) return std::ranges::find_if(names, matches) - names.begin();
  return column_numbered(name, columns);
}

void refuse_unclear_header(const std::vector<std::string>& row, const std::string& where) {
  fail(Category::data, "{}: it is unclear whether {} are names or values\nGive --header or --no-header.",
       where, listed_columns(row));
}

std::string listed_columns(const std::vector<std::string>& names) {
  return quoted_list(names, 20);
}

}  // namespace lockstep
