#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <lockstep/core/base/error.h>
#include <lockstep/core/base/log.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/csv_reader.h>
#include <lockstep/data/readers/csv_table.h>

namespace lockstep {
namespace {

constexpr const char* kTitleHint =
    "If there are lines above the table, give --skip-lines; see also --delimiter and --decimal-comma.";

enum class FirstRow { names, values, unclear };

// Columns that may hold text say nothing, nor does a gap: a first row with one is refused like any other.
FirstRow judge_first_row(CsvRow row, const CsvOptions& options) {
  while (row.back().empty()) row.pop_back();
  std::vector<bool> may_be_text(row.size());
  std::vector<std::string> chosen = options.ignored;
  if (!options.label.empty()) chosen.push_back(options.label);
  for (const std::string& name : chosen) {
    const auto column = column_numbered(name, row.size());
    if (column) may_be_text[*column] = true;
    if (!csv_number(name, false) && std::ranges::count(row, name) > 0) return FirstRow::names;
  }
  size_t numbers = 0;
  size_t words = 0;
  bool counts_up = row.size() > 2;
  for (size_t column = 0; column < row.size(); ++column) {
    const std::string& name = row[column];
    if (may_be_text[column] || name.empty()) continue;
    ++(csv_number(name, false) || csv_number(name, true) ? numbers : words);
    counts_up = counts_up && name == std::to_string(column - (row.front().empty() ? 1 : 0));
  }
  // pandas names columns 0, 1, 2 and so on unless told otherwise.
  if ((numbers > 0 && words > 0) || (numbers > 1 && counts_up)) return FirstRow::unclear;
  return words > 0 ? FirstRow::names : FirstRow::values;
}

}  // namespace

CsvTable::CsvTable(InputStream& input, const CsvOptions& options)
    : options_(options), reader_(input, options, CsvReader::Content::numbers, [&](const CsvRow& row) {
        return judge_first_row(row, options) == FirstRow::names;
      }) {
  if (!reader_.next(names_)) fail(Category::data, "{} has no rows", input.name());
  while (names_.back().empty()) names_.pop_back();  // from a delimiter at the end of each line
  const FirstRow first = judge_first_row(names_, options);
  if (first == FirstRow::unclear && !options.has_header.has_value())
    refuse_unclear_header(names_, reader_.where());
  const bool has_header = options.has_header.value_or(first == FirstRow::names);
  if (has_header) {
    reader_.set_header(names_);
    for (std::string& name : names_) name = composed(name);
  } else {
    fields_ = names_;
    row_is_waiting_ = true;
    for (size_t column = 0; column < names_.size(); ++column) names_[column] = std::to_string(column + 1);
  }
  choose_columns();
}

size_t CsvTable::column_called(const std::string& name) const {
  if (const auto column = find_column(names_, names_.size(), name, reader_.where())) return *column;
  fail(Category::data, "{}: there is no column {}, only {}\n{}", reader_.where(), quoted_excerpt(name),
       listed_columns(names_), kTitleHint);
}

void CsvTable::choose_columns() {
  std::vector<bool> left_out(names_.size());
  for (const std::string& name : options_.ignored) left_out[column_called(name)] = true;
  if (!options_.label.empty()) left_out[label_column_.emplace(column_called(options_.label))] = true;
  // pandas and R write the row numbers first, which would give away sorted labels.
  bool is_index = true;
  for (size_t column = 0; column < names_.size(); ++column) {
    is_index = is_index && (names_[column].empty() || names_[column].starts_with("Unnamed: 0"));
    if (left_out[column]) continue;
    if (is_index) {
      notice(
          fmt::format("{}: column {} has no name, and is left out as an index", reader_.where(), column + 1));
    } else if (names_[column].empty()) {
      blank_columns_.push_back(column);
    } else {
      feature_columns_.push_back(column);
    }
  }
  if (feature_columns_.empty())
    fail(Category::data, "{}: no column is left for the inputs\n{}", reader_.where(), kTitleHint);
}

bool CsvTable::next() {
  if (!std::exchange(row_is_waiting_, false) && !reader_.next(fields_)) return false;
  while (fields_.size() > names_.size() && fields_.back().empty()) fields_.pop_back();
  if (fields_.size() != names_.size()) {
    fail(Category::data, "{}: there are {} fields, where the first row has {}: {}\n{}", reader_.where(),
         fields_.size(), names_.size(), listed_columns(fields_),
         features_.empty() ? kTitleHint : "Each row must have a value in each column.");
  }
  for (const size_t column : blank_columns_) {
    if (fields_[column].empty()) continue;
    fail(Category::data, "{0}: column {1} has the value {2}, but no name\nName it, or give --ignore {1}.",
         reader_.where(), column + 1, quoted_excerpt(fields_[column]));
  }
  features_.clear();
  for (const size_t column : feature_columns_) features_.push_back(feature_in(column));
  return true;
}

float CsvTable::feature_in(size_t column) const {
  const std::string& field = fields_[column];
  const std::optional<double> value = csv_number(field, options_.decimal_comma);
  if (value && std::abs(*value) <= std::numeric_limits<float>::max()) return static_cast<float>(*value);
  if (field.empty())
    fail(Category::data, "{}: the value is missing\nFill it in, or drop the row.", where(column));
  if (value) fail(Category::data, "{}: {} is not a finite float32", where(column), quoted_excerpt(field));
  const char* hint =
      !csv_number(field, !options_.decimal_comma)
          ? "If the column is no input, give it to --label or --ignore."
      : options_.decimal_comma
          ? "With --decimal-comma, a number cannot have a point."
          : "If the comma is the decimal mark, give --decimal-comma; if it parts thousands, remove it.";
  fail(Category::data, "{}: {} is not a number\n{}", where(column), quoted_excerpt(field), hint);
}

std::vector<std::string> CsvTable::feature_names() const {
  std::vector<std::string> names;
  names.reserve(feature_columns_.size());
  for (const size_t column : feature_columns_) names.push_back(names_[column]);
  return names;
}

std::string CsvTable::where(size_t column) const {
  return fmt::format("{}, column {}", reader_.where(), quoted_excerpt(names_[column]));
}

}  // namespace lockstep
