#include <algorithm>
#include <charconv>
#include <sstream>
#include <string>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/csv_fields.h>

namespace lockstep {
namespace {

// A quote that is never closed must not pull the whole file into memory.
constexpr size_t kMaxQuotedFieldBytes = size_t{1} << 20;

std::string_view first_line_of(std::string_view text) {
  return text.substr(0, text.find_first_of("\r\n"));
}

// Starts at the opening quote, and ends after the closing one if there is one.
bool read_quoted(const std::string& text, size_t& at, std::string& field, const std::function<bool()>& more) {
  for (++at; field.size() <= kMaxQuotedFieldBytes && (at < text.size() || more()); ++at) {
    if (text[at] == '"' && text[++at] != '"') return true;
    field += text[at];
  }
  return false;
}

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

std::optional<double> plain_number(std::string_view field) {
  double value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc{} || end != field.data() + field.size()) return std::nullopt;
  return value;
}

// As in "x,y", but not in "Length, cm".
bool has_comma_between_names(const std::string& row) {
  return row.find(',') != std::string::npos && row.find(", ") == std::string::npos &&
         !has_only_decimal_commas(row);
}

}  // namespace

std::optional<std::string> split_quoted(const std::string& text, char delimiter, CsvRow& fields,
                                        const std::function<bool()>& more) {
  const auto ends_field = [&](size_t at) {
    return at == text.size() || text[at] == delimiter || text[at] == '\n' || text[at] == '\r';
  };
  const auto is_padding = [&](size_t at) {
    return text[at] == ' ' || (text[at] == '\t' && delimiter != '\t');
  };
  fields.clear();
  for (size_t at = 0;; ++at) {
    while (is_padding(at)) ++at;
    if (text[at] == '"') {
      std::string field;
      if (!read_quoted(text, at, field, more)) return "a quote opens and is never closed";
      while (!ends_field(at) && is_padding(at)) ++at;
      if (!ends_field(at))
        return "the quoted field " + quoted_excerpt(field) + " goes on after its closing quote";
      fields.emplace_back(unpadded(field));
    } else {
      const size_t start = at;
      while (!ends_field(at)) ++at;
      fields.emplace_back(unpadded(std::string_view(text).substr(start, at - start)));
    }
    if (text[at] != delimiter) return std::nullopt;
  }
}

CsvRow split_unquoted(std::string_view text, char delimiter) {
  CsvRow fields(1);
  for (const char letter : first_line_of(text)) {
    if (letter == delimiter) {
      fields.emplace_back();
    } else {
      fields.back() += letter;
    }
  }
  return fields;
}

// Prose has a space after its commas. Rows have one after each delimiter or after none.
bool may_be_several_rows(std::string_view text, char delimiter, size_t width) {
  size_t lines = 0;
  size_t spaces = 0;
  for (; !text.empty(); text.remove_prefix(std::min(first_line_of(text).size() + 1, text.size()))) {
    if (first_line_of(text).empty()) continue;
    const CsvRow fields = split_unquoted(text, delimiter);
    if (fields.size() != width) return false;
    ++lines;
    spaces += std::count_if(fields.begin() + 1, fields.end(),
                            [](const std::string& field) { return field.starts_with(' '); });
  }
  return width > 1 && lines > 1 && (delimiter == '\t' || spaces == 0 || spaces == lines * (width - 1));
}

std::string_view unpadded(std::string_view field) {
  while (field.starts_with(' ') || field.starts_with('\t')) field.remove_prefix(1);
  while (field.ends_with(' ') || field.ends_with('\t')) field.remove_suffix(1);
  return field;
}

std::optional<double> csv_number(std::string_view field, bool decimal_comma) {
  if (const std::optional<double> plain = decimal_comma ? std::nullopt : plain_number(field)) return plain;
  if (field == "true" || field == "True" || field == "TRUE") return 1;
  if (field == "false" || field == "False" || field == "FALSE") return 0;
  std::string respelt;
  if (decimal_comma) {
    if (field.find('.') != std::string_view::npos) return std::nullopt;  // 1.234 may be a thousand and more
    respelt = field;
    std::ranges::replace(respelt, ',', '.');
    field = respelt;
  }
  if (constexpr std::string_view kMinus = "\u2212"; field.starts_with(kMinus)) {  // as on web pages
    respelt = "-" + std::string(field.substr(kMinus.size()));
    field = respelt;
  }
  if (field.starts_with('+') && !field.starts_with("+-")) field.remove_prefix(1);
  return plain_number(field);
}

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
