#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/input_stream.h>
#include <lockstep/data/prepare.h>

namespace lockstep {

/// Reads the rows of a CSV file, with RFC 4180's quoting and any line ends. Comments, which start with "# ",
/// may come above them.
class CsvReader {
 public:
  CsvReader(InputStream& input, const CsvOptions& options);

  /// The next row that is not blank, if any, with its fields trimmed.
  bool next(std::vector<std::string>& fields);

  /// "table.csv, line 7", for the last row.
  std::string where() const;

 private:
  void skip_line();
  void skip_padding();
  bool ends_field(int byte) const;
  std::string read_field();
  void read_quoted(std::string& field);

  InputStream& input_;
  char delimiter_;
  int64_t line_ = 1;
};

/// A field's value, which may be infinite or NaN, if it is a number, true or false.
std::optional<double> csv_number(std::string_view field, bool decimal_comma);

}  // namespace lockstep
