#include <algorithm>
#include <utility>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/readers/sentence_table.h>
#include <lockstep/data/readers/table_columns.h>

namespace lockstep {
namespace {

bool is_column_name(const std::string& column) {
  return !column.empty() && !parse_integer(column);
}

// Among texts, only the usual names can give away a header of which nobody has spoken.
bool looks_like_names(const CsvRow& row, const SentenceReader::Fields& columns) {
  constexpr std::array<std::string_view, 9> kUsual{"text",   "sentence", "sentence1", "review",   "label",
                                                   "labels", "class",    "category",  "sentiment"};
  const bool has_names = std::ranges::any_of(columns, is_column_name);
  return std::ranges::any_of(columns, [&](const std::string& column) {
    if (is_column_name(column))
      return std::ranges::any_of(row,
                                 [&](const std::string& name) { return folded(name) == folded(column); });
    const auto number = column_numbered(column, row.size());
    return !has_names && number && std::ranges::count(kUsual, folded(row[*number])) > 0;
  });
}

}  // namespace

SentenceTable::SentenceTable(InputStream& input, const Fields& columns, const CsvOptions& form)
    : reader_(input, form, CsvReader::Content::text,
              [&](const CsvRow& row) { return looks_like_names(row, columns); }) {
  if (!reader_.next(row_)) fail(Category::data, "{} has no rows", input.name());
  width_ = row_.size();
  const bool has_header = form.has_header.value_or(std::ranges::any_of(columns, is_column_name));
  if (has_header) {
    reader_.set_header(row_);
  } else if (!form.has_header.has_value() && looks_like_names(row_, columns)) {
    refuse_unclear_header(row_, where());
  }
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

bool SentenceTable::next(Fields& values) {
  if (!std::exchange(row_is_waiting_, false) && !reader_.next(row_)) return false;
  while (row_.size() > width_ && row_.back().empty()) row_.pop_back();
  if (row_.size() != width_) {
    fail(Category::data, "{}: there are {} fields, where the first row has {}: {}\n{}", where(), row_.size(),
         width_, listed_columns(row_),
         row_.size() < width_ ? "Each row must have every column. If the table's quotes are part of its "
                                "text, give --no-quoting."
                              : "A text that holds the delimiter must be quoted; see also --delimiter.");
  }
  for (size_t field = 0; field < kFields; ++field) {
    if (!columns_[field]) continue;
    values[field] = row_[*columns_[field]];
    if (valid_utf8_bytes(values[field]) < values[field].size()) refuse_encoding(values[field], where());
  }
  return true;
}

}  // namespace lockstep
