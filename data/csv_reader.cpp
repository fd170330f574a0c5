#include <algorithm>
#include <charconv>

#include <lockstep/core/error.h>
#include <lockstep/data/csv_reader.h>

namespace lockstep {
namespace {

// A quote that is never closed must not pull the whole file into memory.
constexpr size_t kMaxQuotedFieldBytes = size_t{1} << 20;

bool ends_csv_line(int byte) {
  return byte == '\n' || byte == '\r' || byte == InputStream::kEnd;
}

// The comma comes late, because it may be the decimal mark or part of a name. NumPy's savetxt uses spaces.
char delimiter_in(std::string_view text) {
  std::string row;  // the first, without what is quoted
  bool quoted = false;
  for (const char letter : text) {
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter != '\n' && letter != '\r') {
      row += letter;
    } else if (row.find_first_not_of(" \t") == std::string::npos) {
      row.clear();
    } else {
      break;
    }
  }
  row.erase(row.find_last_not_of(" \t") + 1);
  for (const char delimiter : {'\t', ';', ',', '|'}) {
    if (row.find(delimiter) != std::string::npos) return delimiter;
  }
  return row.find_first_not_of("0123456789+-.eE ") == std::string::npos ? ' ' : ',';
}

}  // namespace

CsvReader::CsvReader(InputStream& input, const CsvOptions& options)
    : input_(input), delimiter_(options.delimiter) {
  input_.begin_text();
  if (const std::string_view start = input_.ahead();
      start.starts_with("sep=") && start.size() > 4) {  // Excel's hint
    if (delimiter_ == 0) delimiter_ = start[4];
    skip_line();
  }
  while (input_.line() <= options.skipped_lines && input_.peek() != InputStream::kEnd) skip_line();
  // Further down, such a line could be a row, and must not vanish.
  while (input_.ahead().starts_with("# ") || input_.peek() == '\n' || input_.peek() == '\r') skip_line();
  if (delimiter_ == 0) delimiter_ = delimiter_in(input_.ahead());
}

void CsvReader::skip_line() {
  const int64_t line = input_.line();
  while (input_.line() == line && input_.get() != InputStream::kEnd) {
  }
}

void CsvReader::skip_padding() {
  while (input_.peek() == ' ' || (input_.peek() == '\t' && delimiter_ != '\t')) input_.get();
}

bool CsvReader::ends_field(int byte) const {
  return byte == delimiter_ || ends_csv_line(byte);
}

bool CsvReader::next(std::vector<std::string>& fields) {
  while (input_.peek() != InputStream::kEnd) {
    line_ = input_.line();
    fields.clear();
    fields.push_back(read_field());
    while (input_.peek() == delimiter_ && input_.get() != InputStream::kEnd) fields.push_back(read_field());
    skip_line();
    if (!std::ranges::all_of(fields, &std::string::empty)) return true;
  }
  return false;
}

std::string CsvReader::read_field() {
  std::string field;
  skip_padding();
  if (input_.peek() == '"') read_quoted(field);
  while (!ends_field(input_.peek())) field += static_cast<char>(input_.get());
  field.erase(field.find_last_not_of(" \t") + 1);
  return field.erase(0, field.find_first_not_of(" \t"));
}

void CsvReader::read_quoted(std::string& field) {
  input_.get();
  for (int byte = input_.get(); byte != '"' || input_.peek() == '"'; byte = input_.get()) {
    if (byte == InputStream::kEnd || field.size() > kMaxQuotedFieldBytes) {
      fail(Category::data, "{}: a quote opens and is never closed", where());
    }
    field += static_cast<char>(byte == '"' ? input_.get() : byte);
  }
}

std::string CsvReader::where() const {
  return fmt::format("{}, line {}", input_.name(), line_);
}

std::optional<double> csv_number(std::string_view field, bool decimal_comma) {
  if (field == "true" || field == "True" || field == "TRUE") return 1;
  if (field == "false" || field == "False" || field == "FALSE") return 0;
  std::string respelt;
  if (decimal_comma) {
    if (field.find('.') != std::string_view::npos) return std::nullopt;  // 1.234 may be a thousand and more
    respelt = field;
    std::ranges::replace(respelt, ',', '.');
    field = respelt;
  }
  if (field.starts_with('+') && !field.starts_with("+-")) field.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc{} || end != field.data() + field.size()) return std::nullopt;
  return value;
}

}  // namespace lockstep
