#include <algorithm>
#include <utility>

#include <lockstep/core/error.h>
#include <lockstep/core/settings_text.h>
#include <lockstep/data/sentence_table.h>
#include <lockstep/data/table_columns.h>
#include <lockstep/data/utf8.h>

namespace lockstep {
namespace {

constexpr const char* kQuotingHint = "If the table's quotes are part of its text, give --no-quoting.";

}  // namespace

SentenceTable::SentenceTable(InputStream& input, const Fields& columns, const CsvOptions& form,
                             bool has_quotes)
    : delimiter_(form.delimiter) {
  if (has_quotes) {
    quoted_.emplace(input, form);
  } else {
    unquoted_.emplace(input);
    for (std::string line; input.line() <= form.skipped_lines && unquoted_->next(line);) {
    }
  }
  if (!read_row()) fail(Category::data, "{} has no rows", input.name());
  width_ = row_.size();
  const bool has_header = form.has_header.value_or(std::ranges::any_of(
      columns, [](const std::string& name) { return !name.empty() && !parse_integer(name); }));
  row_is_waiting_ = !has_header;
  for (size_t field = 0; field < kFields; ++field) {
    if (!columns[field].empty()) columns_[field] = column_called(columns[field], field, has_header);
  }
}

size_t SentenceTable::column_called(const std::string& name, size_t field, bool has_header) const {
  const std::vector<std::string> names = has_header ? row_ : std::vector<std::string>{};
  if (const auto column = find_column(names, row_.size(), name, where())) return *column;
  fail(Category::data,
       "{}: there is no column {}, only {}\nGive {} a column's name, or its number from 1; see also "
       "--delimiter and --skip-lines.",
       where(), quoted_excerpt(name), listed_columns(row_), kSentenceFieldOptions[field]);
}

bool SentenceTable::read_row() {
  if (quoted_) return quoted_->next(row_);
  for (std::string line; unquoted_->next(line);) {
    row_.assign(1, "");
    for (const char letter : line) {
      if (letter == delimiter_) {
        row_.emplace_back();
      } else {
        row_.back() += letter;
      }
    }
    if (!std::ranges::all_of(row_, &std::string::empty)) return true;
  }
  return false;
}

bool SentenceTable::next(Fields& values) {
  if (!std::exchange(row_is_waiting_, false) && !read_row()) return false;
  while (row_.size() > width_ && row_.back().empty()) row_.pop_back();
  if (row_.size() != width_) {
    fail(Category::data, "{}: there are {} fields, where the first row has {}: {}\n{}", where(), row_.size(),
         width_, listed_columns(row_),
         row_.size() < width_ && quoted_
             ? kQuotingHint
             : "A text that holds the delimiter must be quoted; see also --delimiter.");
  }
  // In a TSV file that knows no quoting, a text that starts with a lone quote runs on through later rows.
  for (const std::string& text : row_) {
    if (delimiter_ == '\t' && width_ > 1 && text.find('\n') != std::string::npos &&
        std::cmp_greater_equal(std::ranges::count(text, '\t'), width_ - 1)) {
      fail(Category::data, "{}: the quoted field {} seems to hold further rows\n{}", where(),
           quoted_excerpt(text), kQuotingHint);
    }
  }
  for (size_t field = 0; field < kFields; ++field) {
    if (!columns_[field]) continue;
    values[field] = row_[*columns_[field]];
    if (valid_utf8_bytes(values[field]) < values[field].size()) refuse_encoding(values[field], where());
  }
  return true;
}

}  // namespace lockstep
