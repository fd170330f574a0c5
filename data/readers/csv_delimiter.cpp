#include <algorithm>
#include <sstream>
#include <string>

#include <lockstep/data/readers/csv_delimiter.h>
#include <lockstep/data/readers/csv_fields.h>

namespace lockstep {
namespace {

// Takes the next row that is not blank off the text. One quote stands for each of its quoted fields.
std::string take_bare_row(std::string_view& text) {
  std::string row;
  for (bool quoted = false; !text.empty(); text.remove_prefix(1)) {
    const char letter = text.front();
    const bool starts_field =
        row.empty() || std::string_view("\t;,| \"").find(row.back()) != std::string_view::npos;
    if (letter == '"' && (quoted || starts_field)) quoted = !quoted;
    if (quoted) continue;
    if (letter != '\n' && letter != '\r') {
      row += letter;
    } else if (unpadded(row).empty()) {
      row.clear();
    } else {
      break;
    }
  }
  return row.erase(row.find_last_not_of(" \t") + 1);
}

bool has_only_decimal_commas(const std::string& row) {
  std::istringstream words(row);
  for (std::string word; words >> word;) {
    if (word.find(',') == std::string::npos) continue;
    if (word.front() == ',' || word.back() == ',' || !csv_number(word, true)) return false;
  }
  return true;
}

// As in "x,y", but not in "Length, cm".
bool has_comma_between_names(const std::string& row) {
  return row.find(',') != std::string::npos && row.find(", ") == std::string::npos &&
         !has_only_decimal_commas(row);
}

}  // namespace

char find_delimiter(std::string_view start, bool has_numbers, bool decimal_comma) {
  const std::string top = take_bare_row(start);
  std::string next = take_bare_row(start);
  if (next.empty()) next = top;
  const bool may_be_comma = !decimal_comma || !has_only_decimal_commas(next) || has_comma_between_names(top);
  // The comma comes late, because it may be part of a name or a number.
  const std::string_view candidates = !decimal_comma ? "\t;,|" : may_be_comma ? "\t;|," : "\t;|";
  for (const bool must_agree : {true, false}) {
    for (const char delimiter : candidates) {
      const auto count = std::ranges::count(top, delimiter);
      if (count > 0 && (!must_agree || count == std::ranges::count(next, delimiter))) return delimiter;
    }
  }
  if (has_numbers && next.find(' ', next.find_first_not_of(' ')) != std::string::npos) return ' ';
  return may_be_comma ? ',' : ';';  // one column
}

}  // namespace lockstep
