#include <cerrno>
#include <cstring>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/spool.h>

namespace lockstep {

Spool::Spool(const std::filesystem::path& output)
    : output_(output), file_(nullptr, [](std::FILE* file) { std::fclose(file); }) {
  make_folder_of(output);
  const StagedFile name(output_ + ".spool");
  file_.reset(std::fopen(name.path().c_str(), "w+bxe"));
  check(file_ != nullptr);
}

void Spool::append(std::span<const std::byte> bytes) {
  check(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
  size_ += std::ssize(bytes);
}

void Spool::read(int64_t offset, std::span<std::byte> bytes) const {
  expect(offset + std::ssize(bytes) <= size_, "only what was appended is read");
  check(fseeko(file_.get(), offset, SEEK_SET) == 0);
  check(bytes.empty() || std::fread(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void Spool::check(bool succeeded) const {
  if (!succeeded) fail(Category::io, "cannot write {}: {}", output_, std::strerror(errno));
}

}  // namespace lockstep
