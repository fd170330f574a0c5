#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/data/files/utf8.h>
#include <lockstep/data/prepare/job.h>
#include <lockstep/data/readers/json_records.h>
#include <lockstep/data/readers/line_reader.h>
#include <lockstep/data/readers/sentence_table.h>

namespace lockstep {
namespace {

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

bool starts_like_json(InputStream& input) {
  input.begin_text();
  const std::string_view start = input.ahead();
  const size_t first = start.find_first_not_of(" \t\r\n[");
  return first != std::string_view::npos && start[first] == '{';
}

}  // namespace

std::unique_ptr<SentenceReader> SentenceReader::open(InputStream& input, const SentenceOptions& sentences,
                                                     const CsvOptions& csv) {
  Fields names = {sentences.text, sentences.second, sentences.pair, csv.label};
  const bool has_fields = !std::ranges::all_of(names, &std::string::empty);
  if (names[kText].empty()) names[kText] = "text";

  const std::string extension = extension_under_gzip(input.name());
  const bool has_table_name = extension == ".csv" || extension == ".tsv";
  if (has_json_name(input.name()) || (has_fields && !has_table_name && starts_like_json(input)))
    return std::make_unique<SentenceRecords>(input, names);
  if (!has_table_name && !has_fields) return std::make_unique<SentenceLines>(input);

  CsvOptions form = csv;
  if (form.delimiter == 0 && (extension == ".tsv" || csv.has_quotes == false))
    form.delimiter = extension == ".csv" ? ',' : '\t';
  return std::make_unique<SentenceTable>(input, names, form);
}

}  // namespace lockstep
