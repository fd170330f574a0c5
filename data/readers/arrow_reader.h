#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include <lockstep/data/files/input_stream.h>
#include <lockstep/data/readers/csv_reader.h>
#include <lockstep/data/readers/python_reader.h>

namespace lockstep {

/// The text into which the rows of a Parquet or Arrow file are turned: JSONL, or CSV with a header.
struct ArrowForm {
  bool is_csv = false;
  std::vector<std::string> columns;  ///< The only ones that are read, if any. Empty names do not count.
};

/// Reads Parquet and Arrow files with pyarrow, in one child process that works ahead of the caller.
class ArrowReader {
 public:
  explicit ArrowReader(ArrowForm form);

  /// By the file's first bytes.
  static bool reads(const std::filesystem::path& path);

  /// `options` for the CSV that it writes.
  static CsvOptions csv_form(CsvOptions options);

  /// The stream must be read to its end before the next is opened. `on_read` is told the share that has been.
  InputStream open(const std::filesystem::path& path, std::function<void(double)> on_read);

 private:
  size_t read(std::span<char> bytes);

  ArrowForm form_;
  PythonReader python_;
  std::string name_;
  std::function<void(double)> on_read_;
  std::string batch_;
  size_t position_ = 0;
  bool has_ended_ = true;
};

}  // namespace lockstep
