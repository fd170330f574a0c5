#include <algorithm>
#include <array>
#include <utility>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/input_stream.h>

namespace lockstep {
namespace {

// Taken for text, these would train a model on noise.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kOtherFormats = {{
    {"\x28\xB5\x2F\xFD", "zstd inside zstd"},
    {"\xFD\x37zXZ", "xz"},
    {"BZh91AY&SY", "bzip2"},
    {"PK\x03\x04", "zip (as are .npz, .xlsx and .docx)"},
    {"\x89HDF\r\n", "HDF5"},
    {"%PDF-", "a PDF"},
    {"{\\rtf1", "RTF"},
    {"\xD0\xCF\x11\xE0", "an Office document"},
    {"\x1F\x8B\x08", "gzip that was compressed again"},
    {"version https://git-lfs.github.com/", "a Git LFS pointer, which `git lfs pull` replaces"},
}};

}  // namespace

InputStream::InputStream(std::string name, ByteReader reader)
    : name_(std::move(name)), reader_(std::move(reader)) {
  for (const auto& [signature, format] : kOtherFormats) {
    if (!ahead().starts_with(signature)) continue;
    fail(Category::data,
         "{} is {}, where a plain, gzip or zstd file was expected\nUnpack or convert it first.", name_,
         format);
  }
  if (!ahead().starts_with(kParquetSignature) && !ahead().starts_with(kArrowSignature)) return;
  fail(Category::data,
       "{} is Parquet or Arrow, which cannot be read here\n`lockstep prepare` reads its records or rows from "
       "a "
       "file that is given by name, and is not compressed as a whole.",
       name_);
}

InputStream::InputStream(const std::filesystem::path& path, const std::function<void(int64_t)>& on_read)
    : InputStream(path.string(), decompressed_file(path, on_read)) {
  is_json_ = has_json_name(path);
}

InputStream InputStream::of_standard_input(const std::function<void(int64_t)>& on_read) {
  InputStream input("standard input", decompressed_standard_input(on_read));
  // Records under a line of comment must be refused, and not pass for plain text.
  const std::string_view start = input.ahead();
  input.is_json_ = input.starts_like_json() || start.substr(start.find('\n') + 1).starts_with("{\"");
  return input;
}

InputStream::InputStream(std::string name, ByteReader reader, int64_t header_lines)
    : name_(std::move(name)),
      reader_(std::move(reader)),
      header_lines_(header_lines),
      is_json_(header_lines == 0) {}

std::string InputStream::where(int64_t line) const {
  if (!header_lines_) return fmt::format("{}, line {}", name_, line);
  return line > *header_lines_ ? fmt::format("{}, row {}", name_, line - *header_lines_) : name_;
}

bool InputStream::starts_like_json() {
  std::string_view start = ahead();
  if (start.starts_with(kByteOrderMark)) start.remove_prefix(kByteOrderMark.size());
  const size_t first = start.find_first_not_of(" \t\r\n[");
  return first != std::string_view::npos && start[first] == '{';
}

void InputStream::read_piece() {
  piece_.resize(kPieceBytes);
  piece_.resize(reader_(piece_));
  position_ = 0;
  if (is_text_) refuse_zero_bytes();
}

int InputStream::get() {
  const int byte = peek();
  if (byte == kEnd) return kEnd;
  ++position_;
  if (byte == '\n' || (byte == '\r' && peek() != '\n')) ++line_;
  return byte;
}

bool InputStream::append_line(std::string& text, size_t limit) {
  if (peek() == kEnd) return false;
  const size_t start = text.size();
  for (bool has_ended = false; !has_ended && text.size() <= limit;) {
    const std::string_view bytes = ahead();
    const size_t count =
        std::ranges::find_if(bytes, [](char byte) { return byte == '\n' || byte == '\r'; }) - bytes.begin();
    has_ended = bytes.empty() || count < bytes.size();
    text += take(count);
  }
  if (peek() == '\r') text += static_cast<char>(get());
  if (peek() == '\n') text += static_cast<char>(get());
  if (text.compare(start, kByteOrderMark.size(), kByteOrderMark) == 0)
    text.erase(start, kByteOrderMark.size());
  return true;
}

// Zero bytes are valid UTF-8, but they are what tells most binary files, and UTF-16 without its mark.
void InputStream::refuse_zero_bytes() const {
  if (piece_.find('\0') == std::string::npos) return;
  fail(Category::data,
       "{} has zero bytes, so it is binary or UTF-16, where UTF-8 text was expected\n"
       "`iconv -f UTF-16LE -t UTF-8` converts UTF-16, and `tr -d '\\0'` removes stray zeros.\nSave token ids "
       "as .npy, for `lockstep prepare npy`.",
       name_);
}

void InputStream::begin_text() {
  if (ahead().starts_with(kByteOrderMark)) take(kByteOrderMark.size());
  if (ahead().starts_with("\xFF\xFE") || ahead().starts_with("\xFE\xFF")) {
    fail(Category::data, "{} is UTF-16, where UTF-8 was expected\n`iconv -f UTF-16 -t UTF-8` converts it.",
         name_);
  }
  is_text_ = true;
  refuse_zero_bytes();
}

std::string extension_under_compression(const std::filesystem::path& path) {
  const std::filesystem::path name = lower_case(path.filename().string());
  const std::string last = name.extension();
  return (last == ".gz" || last == ".zst" || last == ".zstd" ? name.stem() : name).extension();
}

bool has_json_name(const std::filesystem::path& path) {
  const std::string extension = extension_under_compression(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

}  // namespace lockstep
