#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/data/files/decompression.h>

namespace lockstep {

/// A file read once from start to end, and decompressed on the way if it is gzip or zstd.
class InputStream {
 public:
  static constexpr int kEnd = -1;
  static constexpr size_t kPieceBytes = size_t{1} << 18;
  static constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  static constexpr std::string_view kParquetSignature = "PAR1\x15";
  static constexpr std::string_view kArrowSignature{"ARROW1\0", 7};

  /// `on_read` is told how many of the file's own bytes have been read.
  explicit InputStream(const std::filesystem::path& path, const std::function<void(int64_t)>& on_read = {});

  /// The same for standard input, which can be opened only once.
  static InputStream of_standard_input(const std::function<void(int64_t)>& on_read);

  /// The rows of a table that is no text, which `reader` spells as a line each, after `header_lines`.
  InputStream(std::string name, ByteReader reader, int64_t header_lines);

  const std::string& name() const { return name_; }

  /// "a.jsonl, line 7" or "a.parquet, row 7".
  std::string where(int64_t line) const;

  /// Whether it is known to hold JSON records: by a file's name, and otherwise by its start.
  bool is_json() const { return is_json_; }

  /// Whether what comes next looks like an object, or an array of them.
  bool starts_like_json();

  /// The bytes that come next, without taking them: kPieceBytes at the start, and none only at the end.
  std::string_view ahead() {
    if (position_ == piece_.size()) read_piece();
    return std::string_view(piece_).substr(position_);
  }

  /// Takes at most `limit` bytes. They are valid until the next call.
  std::string_view take(size_t limit = kPieceBytes) {
    const std::string_view bytes = ahead().substr(0, limit);
    position_ += bytes.size();
    return bytes;
  }

  /// The next byte or kEnd.
  int peek() {
    const std::string_view bytes = ahead();
    return bytes.empty() ? kEnd : static_cast<uint8_t>(bytes.front());
  }

  /// Takes the next byte. Only this and append_line() count towards line().
  int get();

  /// Whether there was one more line. It comes with its LF, CRLF or CR, and without the byte order mark that
  /// `cat` leaves where it joins two files. It stops soon after `text` has grown past `limit`.
  bool append_line(std::string& text, size_t limit);

  int64_t line() const { return line_; }

  /// Skips UTF-8's byte order mark, and refuses UTF-16's. From here on it refuses zero bytes too.
  void begin_text();

 private:
  InputStream(std::string name, ByteReader reader);

  void read_piece();
  void refuse_zero_bytes() const;

  std::string name_;
  ByteReader reader_;
  std::optional<int64_t> header_lines_;
  std::string piece_;
  size_t position_ = 0;
  int64_t line_ = 1;
  bool is_text_ = false;
  bool is_json_ = false;
};

/// The end of a file's name in lower case, such as ".csv" for train.CSV.gz.
std::string extension_under_compression(const std::filesystem::path& path);
bool has_json_name(const std::filesystem::path& path);

}  // namespace lockstep
