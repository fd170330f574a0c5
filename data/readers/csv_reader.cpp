#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/csv_fields.h>
#include <lockstep/data/readers/csv_reader.h>

namespace lockstep {
namespace {

constexpr size_t kMaxCsvLineBytes = size_t{1} << 26;

bool is_blank_line(std::string_view line) {
  return line.find_first_not_of(" \t\r\n") == std::string_view::npos;
}

// A delimiter at the end of a line adds no column.
size_t filled_width(const CsvRow& fields) {
  return std::find_if_not(fields.rbegin(), fields.rend(), std::mem_fn(&std::string::empty)).base() -
         fields.begin();
}

CsvRow folded_row(const CsvRow& fields) {
  CsvRow row(filled_width(fields));
  for (size_t column = 0; column < row.size(); ++column) row[column] = folded(fields[column]);
  return row;
}

bool is_csv_number(const std::string& field) {
  return csv_number(field, false) || csv_number(field, true);
}

}  // namespace

CsvReader::CsvReader(InputStream& input, CsvOptions options, Content content, const RowTest& is_header)
    : input_(input), options_(std::move(options)) {
  input_.begin_text();
  Line skipped;
  if (const std::string_view start = input_.ahead();
      start.starts_with("sep=") && start.size() > 4) {  // Excel's hint
    if (options_.delimiter == 0) options_.delimiter = start[4];
    read_line(skipped);
  }
  while (input_.line() <= options_.skipped_lines && read_line(skipped)) {
  }
  std::deque<Line> marked = take_marked_lines();
  std::string start = look_ahead();
  if (is_blank_line(start) && !marked.empty()) start = marked.back().text;
  if (options_.delimiter == 0)
    options_.delimiter = find_delimiter(start, content == Content::numbers, options_.decimal_comma);
  const CsvRow first = first_row_in(start);
  if (filled_width(first) == 0 || (options_.has_header != false && is_header(first))) return;
  keep_rows_among(std::move(marked), filled_width(first), content);
}

bool CsvReader::read_line(Line& line) {
  line.text.clear();
  line.number = input_.line();
  if (!input_.append_line(line.text, kMaxCsvLineBytes)) return false;
  if (line.text.size() <= kMaxCsvLineBytes) return true;
  fail(Category::data, "{}, line {}: the line is longer than {} MiB, where one row was expected",
       input_.name(), line.number, kMaxCsvLineBytes >> 20);
}

bool CsvReader::take_line(Line& line) {
  if (ahead_.empty()) return read_line(line);
  line = std::move(ahead_.front());
  ahead_.pop_front();
  return true;
}

// Further down, such a line is always a row.
std::deque<CsvReader::Line> CsvReader::take_marked_lines() {
  constexpr size_t kMostComments = 10'000;
  std::deque<Line> marked;
  for (Line line; ahead_.empty() && read_line(line);) {
    if (is_blank_line(line.text)) continue;
    (line.text.starts_with("# ") && marked.size() < kMostComments ? marked : ahead_).push_back(line);
  }
  return marked;
}

// Enough for two rows, even if they have several lines.
std::string CsvReader::look_ahead() {
  std::string text = ahead_.empty() ? "" : ahead_.front().text;
  for (Line line; (ahead_.size() < 2 || text.size() < size_t{1} << 16) && read_line(line);
       ahead_.push_back(line))
    text += line.text;
  return text;
}

// Among numbers, a line without any can only be the header. Words between spaces, or one lot of them, are
// more likely a comment.
void CsvReader::keep_rows_among(std::deque<Line> marked, size_t width, Content content) {
  bool may_be_header = options_.has_header.value_or(width > 1 && options_.delimiter != ' ');
  for (; !marked.empty(); marked.pop_back(), may_be_header = false) {
    const CsvRow fields = first_row_in(marked.back().text);
    const bool has_values =
        content == Content::text || (options_.delimiter != ' ' && std::ranges::any_of(fields, is_csv_number));
    if (fields.size() >= width && filled_width(fields) <= width && (has_values || may_be_header))
      ahead_.push_front(std::move(marked.back()));
  }
}

CsvRow CsvReader::first_row_in(const std::string& text) const {
  CsvRow fields;
  const bool is_quoted =
      options_.has_quotes != false && !split_quoted(text, options_.delimiter, fields, [] { return false; });
  return is_quoted ? fields : split_unquoted(text, options_.delimiter);
}

bool CsvReader::next(CsvRow& fields) {
  while (take_line(row_)) {
    split_row(fields);
    if (filled_width(fields) > 0 && !repeats_header(fields)) return true;
  }
  return false;
}

void CsvReader::split_row(CsvRow& fields) {
  if (options_.has_quotes == false) {
    fields = split_unquoted(row_.text, options_.delimiter);
    return;
  }
  Line last;
  const auto more = [&] {
    if (!take_line(last)) return false;
    row_.text += last.text;
    return true;
  };
  if (const auto problem = split_quoted(row_.text, options_.delimiter, fields, more)) {
    fail(Category::data,
         "{}: {}\nWrite a quote inside quotes as \"\". If the table's quotes are part of its text, give "
         "--no-quoting.",
         where(), *problem);
  }
  if (last.number > 0 && !options_.has_quotes.has_value() &&
      may_be_several_rows(row_.text, options_.delimiter, fields.size())) {
    fail(Category::data,
         "{}: quotes join this line and those up to line {}, but each looks like a row of its own\n"
         "If the table's quotes are part of its text, give --no-quoting. If this is one row, give --quoting.",
         where(), last.number);
  }
}

void CsvReader::set_header(const CsvRow& names) {
  header_ = folded_row(names);
}

bool CsvReader::repeats_header(const CsvRow& fields) const {
  if (filled_width(fields) != header_.size()) return false;
  // Folding is dear, and changes none of these.
  const bool is_figure = fields.front().find_first_not_of("0123456789.-") == std::string::npos;
  if (std::ranges::find(header_, is_figure ? fields.front() : folded(fields.front())) == header_.end())
    return false;  // as for nearly all rows
  const CsvRow row = folded_row(fields);
  if (row == header_ && row.size() > 1 && !std::ranges::all_of(row, is_csv_number)) return true;
  if (row == header_) {
    fail(Category::data,
         "{}: it is unclear whether this is a row, or the header again\n"
         "If files were joined, give them one by one. If it is a row, give --no-header and --skip-lines.",
         where());
  }
  if (std::ranges::all_of(row, is_csv_number) || !std::ranges::is_permutation(row, header_)) return false;
  fail(Category::data,
       "{}: the header comes again, with its columns in another order\nIf files were joined, give them one "
       "by one.",
       where());
}

std::string CsvReader::where() const {
  return input_.where(row_.number);
}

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
