#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include <zlib.h>

#include <lockstep/core/error.h>
#include <lockstep/core/settings_text.h>
#include <lockstep/data/file.h>
#include <lockstep/data/input_stream.h>

namespace lockstep {
namespace {

// Taken for text, these would train a model on noise.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kPackedFormats = {{
    {"\x28\xB5\x2F\xFD", "zstd"},
    {"\xFD\x37zXZ", "xz"},
    {"BZh91AY&SY", "bzip2"},
    {"PK\x03\x04", "zip (as are .npz and .xlsx)"},
    {"PAR1\x15", "Parquet"},
    {"\x89HDF\r\n", "HDF5"},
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
  for (const auto& [signature, format] : kPackedFormats) {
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
  if (on_read_) on_read_(gzoffset(file_.get()));
}

int InputStream::get() {
  const int byte = peek();
  if (byte == kEnd) return kEnd;
  ++position_;
  if (byte == '\n' || (byte == '\r' && peek() != '\n')) ++line_;
  return byte;
}

void InputStream::begin_text() {
  if (ahead().starts_with("\xEF\xBB\xBF")) take(3);
  if (ahead().starts_with("\xFF\xFE") || ahead().starts_with("\xFE\xFF")) {
    fail(Category::data, "{} is UTF-16, where UTF-8 was expected\n`iconv -f UTF-16 -t UTF-8` converts it.",
         name_);
  }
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
