#include <algorithm>
#include <functional>
#include <utility>

#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/data/readers/csv_reader.h>
#include <lockstep/data/readers/json_records.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/readers/sentence_reader.h>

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

class SentenceLines final : public SentenceReader {
 public:
  explicit SentenceLines(InputStream& input) : lines_(input) {}

  bool next(Fields& values) override {
    while (lines_.next(values[kText])) {
      if (values[kText].find_first_not_of(" \t") != std::string::npos) return true;
    }
    return false;
  }

  std::string where() const override { return lines_.where(); }

 private:
  LineReader lines_;
};

class SentenceRecords final : public SentenceReader {
 public:
  SentenceRecords(InputStream& input, Fields keys) : records_(input), keys_(std::move(keys)) {}

  bool next(Fields& values) override {
    JsonRecord record;
    if (!records_.next(record)) return false;
    for (size_t field = 0; field < kFields; ++field) {
      if (!keys_[field].empty()) values[field] = value_in(record, field);
    }
    return true;
  }

  std::string where() const override { return records_.where(); }

 private:
  std::string value_in(const JsonRecord& record, size_t field) const {
    const std::string& key = keys_[field];
    const auto value = record.find(key);
    if (value == record.end()) {
      records_.refuse(fmt::format("the record has no {}, only {}\nName the key with {}.", quoted_excerpt(key),
                                  quoted_keys(record), kSentenceFieldOptions[field]));
    }
    if (value->is_string()) return value->get<std::string>();
    if (field == kLabel && (value->is_number() || value->is_boolean())) return value->dump();
    records_.refuse(fmt::format("{} is of type {}, where {} was expected", quoted_excerpt(key),
                                value->type_name(), field == kLabel ? "a number or a name" : "text"));
  }

  JsonRecords records_;
  Fields keys_;
};

/// Reads some columns of a CSV or TSV file as text.
class SentenceTable final : public SentenceReader {
 public:
  /// Each of `columns` is a name, a number from 1, or from -1 for the last. Unless `form` tells, the first
  /// row is a header if any of them is a name.
  SentenceTable(InputStream& input, const Fields& columns, const CsvOptions& form);

  bool next(Fields& values) override;
  std::string where() const override { return reader_.where(); }

 private:
  size_t column_called(const std::string& name, size_t field, bool has_header) const;

  CsvReader reader_;
  std::array<std::optional<size_t>, kFields> columns_;
  std::vector<std::string> row_;
  size_t width_ = 0;
  bool row_is_waiting_ = false;
};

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

}  // namespace

SentenceReader::Fields SentenceReader::names_of(const SentenceOptions& sentences, const CsvOptions& csv) {
  return {sentences.text.empty() ? "text" : sentences.text, sentences.second, sentences.pair,
          sentences.negative, csv.label};
}

std::unique_ptr<SentenceReader> SentenceReader::open(InputStream& input, const SentenceOptions& sentences,
                                                     const CsvOptions& csv) {
  const Fields names = names_of(sentences, csv);
  const bool has_fields = !sentences.text.empty() ||
                          !std::all_of(names.begin() + 1, names.end(), std::mem_fn(&std::string::empty));

  const std::string extension = extension_under_compression(input.name());
  const bool has_table_name = extension == ".csv" || extension == ".tsv";
  if (input.is_json() || (has_fields && !has_table_name && input.starts_like_json()))
    return std::make_unique<SentenceRecords>(input, names);
  if (!has_table_name && !has_fields) return std::make_unique<SentenceLines>(input);

  CsvOptions form = csv;
  if (form.delimiter == 0 && (extension == ".tsv" || csv.has_quotes == false))
    form.delimiter = extension == ".csv" ? ',' : '\t';
  return std::make_unique<SentenceTable>(input, names, form);
}

}  // namespace lockstep
