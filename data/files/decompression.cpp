#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>
#include <zstd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/decompression.h>
#include <lockstep/data/files/file.h>

namespace lockstep {
namespace {

/// zlib passes on whatever is not gzip, so zstd is decompressed from what it gives.
class Decompressor {
 public:
  Decompressor(gzFile file, std::string name, std::function<void(int64_t)> on_read)
      : file_(file, gzclose), name_(std::move(name)), on_read_(std::move(on_read)) {
    if (!file_) fail(Category::data, "cannot open {}: {}", name_, std::strerror(errno));
    refill();
    if (!starts_with_zstd_frame()) return;
    zstd_.reset(ZSTD_createDCtx());
    // Large public corpora are compressed with --long=31.
    ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

  size_t read(std::span<char> bytes) { return zstd_ ? read_zstd(bytes) : read_plain(bytes); }

 private:
  // pzstd starts with a skippable frame.
  bool starts_with_zstd_frame() const {
    uint32_t magic = 0;
    std::memcpy(&magic, unread_.data(), std::min(sizeof(magic), unread_.size()));
    return magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START;
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail(Category::data, "cannot read {}: {}\nWas it copied or downloaded in full?", name_, reason);
  }

  void refill() {
    const int count = gzread(file_.get(), buffer_.data(), buffer_.size());
    int code = Z_OK;
    const std::string_view reason = gzerror(file_.get(), &code);  // "PATH: cause"
    if (code != Z_OK) refuse(reason.substr(reason.rfind(':') + 2));
    unread_ = std::string_view(buffer_).substr(0, count);
    passed_ += count;
    const int64_t offset = gzoffset(file_.get());  // which a pipe does not have
    if (on_read_) on_read_(offset < 0 ? passed_ : offset);
  }

  size_t read_plain(std::span<char> bytes) {
    size_t done = 0;
    while (done < bytes.size()) {
      if (unread_.empty()) refill();
      if (unread_.empty()) break;
      const size_t count = unread_.copy(&bytes[done], bytes.size() - done);
      unread_.remove_prefix(count);
      done += count;
    }
    return done;
  }

  size_t read_zstd(std::span<char> bytes) {
    ZSTD_outBuffer output{bytes.data(), bytes.size(), 0};
    while (output.pos < output.size) {
      if (unread_.empty()) refill();
      if (unread_.empty() && !is_inside_frame_) break;
      ZSTD_inBuffer input{unread_.data(), unread_.size(), 0};
      const size_t before = output.pos;
      const size_t result = ZSTD_decompressStream(zstd_.get(), &output, &input);
      if (ZSTD_isError(result) != 0) refuse(fmt::format("zstd says \"{}\"", ZSTD_getErrorName(result)));
      is_inside_frame_ = result != 0;
      if (is_inside_frame_ && unread_.empty() && output.pos == before) refuse("it ends inside a zstd frame");
      unread_.remove_prefix(input.pos);
    }
    return output.pos;
  }

  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::string name_;
  std::function<void(int64_t)> on_read_;
  std::string buffer_ = std::string(size_t{1} << 17, '\0');
  std::string_view unread_;
  int64_t passed_ = 0;
  std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd_{nullptr, ZSTD_freeDCtx};
  bool is_inside_frame_ = false;
};

}  // namespace

ByteReader decompressed_file(const std::filesystem::path& path, const std::function<void(int64_t)>& on_read) {
  const InputFile regular_file(path);
  return std::bind_front(&Decompressor::read,
                         std::make_shared<Decompressor>(gzopen(path.c_str(), "rbe"), path, on_read));
}

ByteReader decompressed_standard_input(const std::function<void(int64_t)>& on_read) {
  gzFile file = gzdopen(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0), "rb");
  return std::bind_front(&Decompressor::read,
                         std::make_shared<Decompressor>(file, "standard input", on_read));
}

}  // namespace lockstep
