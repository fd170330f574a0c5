#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/files/file.h>

namespace lockstep {

/// Bounds how many things of one kind are open, by closing the one that was opened first.
class OpenQueue {
 public:
  void set_limit(int64_t limit) { limit_ = limit; }

  /// Call it before opening something, with the way to close that again.
  void make_room(std::function<void()> close);

 private:
  int64_t limit_ = 1;
  std::deque<std::function<void()>> closers_;
};

/// A file that is opened when it is read, and closed when others need its descriptor.
class PlainFile {
 public:
  PlainFile(std::string path, OpenQueue& queue);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  /// Fails unless the file still has the size that it first had.
  void check_unchanged() const { check_size(InputFile(path_)); }

  void read(int64_t offset, std::span<std::byte> bytes);

 private:
  void check_size(const InputFile& file) const;

  std::string path_;
  int64_t size_;
  OpenQueue& queue_;
  std::optional<InputFile> open_;
};

/// What all arrays of a data set share. Not for several threads at once.
struct OpenFiles {
  /// The same object for the same path, so that a file's arrays share a descriptor.
  PlainFile& at(const std::string& path) { return files.try_emplace(path, path, descriptors).first->second; }

  OpenQueue descriptors;  ///< Of files that are read directly, which cost next to no memory.
  OpenQueue datasets;     ///< Those that HDF5 reads, each with its caches.
  OpenQueue windows;      ///< Samples that were read ahead.
  bool unpacks = true;    ///< Whether PackedNumbers apply.
  std::map<std::string, PlainFile> files;
  int64_t unopened = 0;           ///< How many more there will be.
  std::vector<std::byte> stored;  ///< Scratch space for elements as a file holds them.
};

/// How many descriptors a data set may keep open: a quarter of the hard limit. The soft limit, often only
/// 1,024, is raised to make room for as many of them as are `wanted`.
int64_t reserve_descriptors(int64_t wanted);

}  // namespace lockstep
