#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/readers/csv_fields.h>

namespace lockstep {

struct CsvOptions {
  std::string label;                 ///< A column's name, or its number from 1, or from -1 for the last.
  std::vector<std::string> ignored;  ///< Columns, given in the same way.
  std::vector<std::string>
      classes;         ///< The labels that stand for 0, 1, ...; by default text labels are sorted.
  char delimiter = 0;  ///< By default, the one that the first row has.
  std::optional<bool> has_header;  ///< By default, whether the first row has anything but numbers.
  int64_t skipped_lines = 0;
  bool decimal_comma = false;
  /// If not, a quote is like any letter. By default fields may be quoted, but not so that they seem to hold
  /// rows.
  std::optional<bool> has_quotes;
};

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

/// The column that a user numbers: from 1, or from the end if the number is negative.
std::optional<size_t> column_numbered(const std::string& text, size_t columns);

/// By its exact name, or else by that in another letter case or Unicode form, or else by its number. Refuses
/// a name that several columns have, as a fault at `where`.
std::optional<size_t> find_column(const std::vector<std::string>& names, size_t columns,
                                  const std::string& name, const std::string& where);

[[noreturn]] void refuse_unclear_header(const std::vector<std::string>& row, const std::string& where);

/// The first few, quoted for a message.
std::string listed_columns(const std::vector<std::string>& names);

}  // namespace lockstep
