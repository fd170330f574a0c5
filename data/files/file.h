#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

/// A regular file opened for reading. Failures are `data` errors that give the path and the reason.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  /// The size in bytes when the file was opened.
  int64_t size() const { return size_; }

  /// Fills all of `bytes` from `offset` on.
  void read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  friend class MappedFile;

  std::string path_;
  int descriptor_;
  int64_t size_ = 0;
};

/// A whole file mapped for reading. Its bytes keep their address when the object moves.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }

  /// Takes bytes of some mapped file out of this process's resident memory. They can still be read.
  static void release(std::span<const std::byte> bytes);

 private:
  std::span<std::byte> bytes_;
};

/// A file written from start to end, unbuffered. Failures are `io` errors that give the path and the reason.
class OutputFile {
 public:
  /// Creates or empties the file. With `kept_bytes` it is a log instead, which is cut back to that size, and
  /// to whose end every write goes.
  explicit OutputFile(std::filesystem::path path, std::optional<int64_t> kept_bytes = {});
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// Waits until the bytes so far are on disk. Another thread may go on writing.
  void sync() const;

  /// Waits until the bytes are on disk, and closes the file. Some file systems report a full disk only here.
  void finish();

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// A temporary name beside `destination`, for a file that must appear whole or not at all. Whatever is
/// written there is removed unless it is published. A destination that is a link stays one.
class StagedFile {
 public:
  explicit StagedFile(std::filesystem::path destination);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  const std::filesystem::path& path() const { return path_; }

  /// Puts the file on disk and renames it over the destination.
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path path_;
};

/// One spelling for a path, with its links followed, whether or not it exists.
std::filesystem::path resolved_path(const std::filesystem::path& path);

/// Whether the name ends in an extension such as ".csv", in either case.
bool has_extension(const std::filesystem::path& path, const char* extension);

/// Makes the folders above a file.
void make_folder_of(const std::filesystem::path& file);

/// Replaces a file so that a reader, or a restart after a crash, finds all of the old text or all of the new.
void write_file_atomically(const std::filesystem::path& path, std::string_view text);

/// Waits until the folder's entries are on disk, which makes a rename or a new file in it last.
void sync_directory(const std::filesystem::path& path);

/// So that part-2 comes before part-10.
void sort_naturally(std::vector<std::string>& names);

/// Replaces each glob by its matches in natural order, and refuses one that has none.
/// A plain path, or the name of a file that exists, stands for itself.
std::vector<std::string> expand_patterns(const std::vector<std::string>& patterns);

}  // namespace lockstep
