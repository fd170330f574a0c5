#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/readers/csv_reader.h>
#include <lockstep/data/readers/sentence_reader.h>

namespace lockstep {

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

}  // namespace lockstep
