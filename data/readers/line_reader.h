#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <lockstep/data/files/input_stream.h>

namespace lockstep {

/// Reads the lines of a UTF-8 file, which may end in LF, CRLF or CR. A final line break starts no line.
class LineReader {
 public:
  /// A file with no line breaks must not be pulled into memory.
  static constexpr size_t kMaxLineBytes = size_t{1} << 24;

  explicit LineReader(InputStream& input) : input_(input) { input_.begin_text(); }

  /// Whether there was one more, which comes without its line break.
  bool next(std::string& line);

  /// "notes.txt, line 7", for the last line.
  std::string where() const;

 private:
  InputStream& input_;
  int64_t line_ = 0;
};

/// Throws a `data` error about `text`, which lies at `place` and is not UTF-8.
[[noreturn]] void refuse_encoding(std::string_view text, std::string_view place);

}  // namespace lockstep
