#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>

#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/prepare/prepare.h>
#include <lockstep/data/readers/csv_fields.h>

namespace lockstep {

/// Reads the rows of a CSV file, with any line ends.
class CsvReader {
 public:
  enum class Content { numbers, text };
  using RowTest = std::function<bool(const CsvRow&)>;

  /// Lines above the table that start with "# " are comments, but a header or a row may start like that too.
  /// So one that has the table's columns is kept, unless `is_header` holds for the first row without that
  /// mark.
  CsvReader(InputStream& input, CsvOptions options, Content content, const RowTest& is_header);

  /// The next row that is not blank, if any.
  bool next(CsvRow& fields);

  /// `next` then skips this row where it comes again, as it does in files that were joined.
  void set_header(const CsvRow& names);

  /// "table.csv, line 7", for the last row.
  std::string where() const;

 private:
  struct Line {
    std::string text;  // with its line break
    int64_t number = 0;
  };

  bool read_line(Line& line);
  bool take_line(Line& line);
  std::deque<Line> take_marked_lines();
  std::string look_ahead();
  void keep_rows_among(std::deque<Line> marked, size_t width, Content content);
  CsvRow first_row_in(const std::string& text) const;
  void split_row(CsvRow& fields);
  bool repeats_header(const CsvRow& fields) const;

  InputStream& input_;
  CsvOptions options_;
  std::deque<Line> ahead_;  // lines that were looked at, and are still to be taken
  Line row_;                // the last, which may have several lines
  CsvRow header_;           // folded
};

}  // namespace lockstep
