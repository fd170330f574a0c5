#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include <zlib.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/text.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/input_stream.h>

namespace lockstep {
namespace {

// Taken for text, these would train a model on noise.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kOtherFormats = {{
    {"\x28\xB5\x2F\xFD", "zstd"},
    {"\xFD\x37zXZ", "xz"},
    {"BZh91AY&SY", "bzip2"},
    {"PK\x03\x04", "zip (as are .npz, .xlsx and .docx)"},
    {"PAR1\x15", "Parquet"},
    {"\x89HDF\r\n", "HDF5"},
    {"%PDF-", "a PDF"},
    {"{\\rtf1", "RTF"},
    {"\xD0\xCF\x11\xE0", "an Office document"},
    {"\x1F\x8B\x08", "gzip inside gzip"},
    {"version https://git-lfs.github.com/", "a Git LFS pointer, which `git lfs pull` replaces"},
}};

gzFile open_compressed_or_plain(const std::filesystem::path& path) {
  const InputFile regular_file(path);
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) fail(Category::data, "cannot open {}: {}", path.string(), std::strerror(errno));
  return file;
}

}  // namespace

InputStream::InputStream(const std::filesystem::path& path, std::function<void(int64_t)> on_read)
    : name_(path), file_(open_compressed_or_plain(path), gzclose), on_read_(std::move(on_read)) {
  for (const auto& [signature, format] : kOtherFormats) {
    if (!ahead().starts_with(signature)) continue;
    fail(Category::data, "{} is {}, where a plain or gzip file was expected\nUnpack or convert it first.",
         name_, format);
  }
}

void InputStream::read_piece() {
  piece_.resize(kPieceBytes);
  const int count = gzread(file_.get(), piece_.data(), kPieceBytes);
  int code = Z_OK;
  const std::string_view reason = gzerror(file_.get(), &code);  // starts with the path
  if (code != Z_OK) fail(Category::data, "cannot read {}\nWas it copied or downloaded in full?", reason);
  piece_.resize(count);
  position_ = 0;
  if (is_text_) refuse_zero_bytes();
  if (on_read_) on_read_(gzoffset(file_.get()));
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

std::string extension_under_gzip(const std::filesystem::path& path) {
  const std::filesystem::path name = lower_case(path.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

bool has_json_name(const std::filesystem::path& path) {
  const std::string extension = extension_under_gzip(path);
  return extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
}

}  // namespace lockstep
