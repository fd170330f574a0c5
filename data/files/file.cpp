#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include <fcntl.h>
#include <glob.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lockstep/core/base/error.h>
#include <lockstep/data/files/file.h>

namespace lockstep {
namespace {

[[noreturn]] void fail_call(Category category, std::string_view action, const std::string& path,
                            int code = errno) {
  fail(category, "cannot {} {}: {}", action, path, std::generic_category().message(code));
}

void sync_path(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_call(Category::io, "open", path.native());
  const int code = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // EINVAL comes from file systems that have nothing to sync for a folder.
  if (code != 0 && code != EINVAL) fail_call(Category::io, "write", path.native(), code);
}

bool is_link(const std::filesystem::path& path) {
  std::error_code absent;
  return is_symlink(path, absent);
}

// A network file system can fail a read and serve the next.
ssize_t read_patiently(int descriptor, std::span<std::byte> bytes, int64_t offset) {
  for (auto pause = std::chrono::milliseconds(20);; pause *= 5) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(descriptor, bytes.data(), bytes.size(), offset));
    if (count >= 0 || errno != EIO || pause > std::chrono::seconds(1)) return count;
    std::this_thread::sleep_for(pause);
  }
}

// Each number loses its leading zeros and gains its length, so that the keys sort as plain text.
std::string natural_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits == 0) {
      key += name.front();
    } else {
      const size_t zeros = std::min(name.find_first_not_of('0'), digits);
      key += fmt::format("{:04}{}", digits - zeros, name.substr(zeros, digits - zeros));
    }
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  if (paths.empty()) fail(Category::data, "no file matches {}", pattern);
  sort_naturally(paths);
  return paths;
}

}  // namespace

// O_NONBLOCK lets a named pipe be refused rather than waited for.
InputFile::InputFile(const std::filesystem::path& path)
    : path_(path), descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_call(Category::data, "open", path_);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail(Category::data, "{} is {}", path_,
         S_ISDIR(status.st_mode) ? "a folder, where a file was expected" : "not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() {
  close(descriptor_);
}

void InputFile::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = read_patiently(descriptor_, bytes, offset);
    if (count < 0) fail_call(Category::data, "read", path_);
    if (count == 0) {
      fail(Category::data, "{} has no byte {}\nWas it cut short while in use?", path_, offset);
    }
    offset += count;
    bytes = bytes.subspan(count);
  }
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const InputFile file(path);
  const auto size = static_cast<size_t>(file.size());
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor_, 0);
  if (address == MAP_FAILED)
    fail_call(errno == ENOMEM ? Category::memory : Category::data, "map", path.native());
  bytes_ = {static_cast<std::byte*>(address), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

void MappedFile::release(std::span<const std::byte> bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(getpagesize());
  if (!bytes.empty())
    madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page, MADV_DONTNEED);
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

// Only a log gets O_APPEND, with which Lustre gives a file a single stripe.
OutputFile::OutputFile(std::filesystem::path path, std::optional<int64_t> kept_bytes)
    : path_(std::move(path)),
      descriptor_(
          open(path_.c_str(),
               O_WRONLY | O_CREAT | O_CLOEXEC | (kept_bytes ? O_APPEND : 0) | (kept_bytes > 0 ? 0 : O_TRUNC),
               0666)) {
  if (descriptor_ < 0) fail_call(Category::io, "create", path_.native());
  if (kept_bytes > 0 && ftruncate(descriptor_, *kept_bytes) != 0) {
    const int code = errno;
    close(descriptor_);
    fail_call(Category::io, "write", path_.native(), code);
  }
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail_call(Category::io, "write", path_.native());
    bytes = bytes.subspan(count);
  }
}

void OutputFile::sync() const {
  if (fsync(descriptor_) != 0) fail_call(Category::io, "write", path_.native());
}

void OutputFile::finish() {
  sync();
  if (close(std::exchange(descriptor_, -1)) != 0) fail_call(Category::io, "write", path_.native());
}

// The leading dot keeps the file out of globs.
StagedFile::StagedFile(std::filesystem::path destination)
    : destination_(is_link(destination) ? resolved_path(destination) : std::move(destination)),
      path_(destination_.parent_path() /
            fmt::format(".{}.{}.tmp", destination_.filename().native(), getpid())) {}

StagedFile::~StagedFile() {
  unlink(path_.c_str());
}

void StagedFile::publish() {
  sync_path(path_);
  if (rename(path_.c_str(), destination_.c_str()) != 0)
    fail_call(Category::io, "write", destination_.native());
  sync_directory(destination_.parent_path());
}

std::filesystem::path resolved_path(const std::filesystem::path& path) {
  constexpr int kMostLinks = 40;
  std::error_code unreachable;
  // Folders that are missing will be made, so `new/../a` is `a`. Dropping them may uncover a link.
  std::filesystem::path place = std::filesystem::current_path() / path;
  for (int links = 0; links < kMostLinks; ++links) {
    std::filesystem::path next = weakly_canonical(place, unreachable);
    if (unreachable) break;
    if (is_symlink(next, unreachable)) next = next.parent_path() / read_symlink(next);  // to nothing yet
    if (std::exchange(place, next) == next) break;
  }
  return place.has_filename() ? place : place.parent_path();
}

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

void make_folder_of(const std::filesystem::path& file) {
  std::error_code error;
  if (file.has_parent_path()) create_directories(file.parent_path(), error);
  if (error) fail(Category::io, "cannot make the folder of {}: {}", file.string(), error.message());
}

void write_file_atomically(const std::filesystem::path& path, std::string_view text) {
  StagedFile staged(path);
  OutputFile file(staged.path());
  file.write(text);
  file.finish();
  staged.publish();
}

void sync_directory(const std::filesystem::path& path) {
  sync_path(path.empty() ? "." : path);
}

void sort_naturally(std::vector<std::string>& names) {
  std::vector<std::pair<std::string, std::string>> keyed;
  keyed.reserve(names.size());
  for (std::string& name : names) keyed.emplace_back(natural_key(name), std::move(name));
  std::ranges::sort(keyed);
  std::ranges::transform(keyed, names.begin(), [](auto& entry) { return std::move(entry.second); });
}

std::vector<std::string> expand_patterns(const std::vector<std::string>& patterns) {
  std::vector<std::string> paths;
  for (const std::string& pattern : patterns) {
    if (pattern.find_first_of("*?[") == std::string::npos || access(pattern.c_str(), F_OK) == 0) {
      paths.push_back(pattern);
    } else {
      std::ranges::move(matches_of(pattern), std::back_inserter(paths));
    }
  }
  return paths;
}

}  // namespace lockstep
