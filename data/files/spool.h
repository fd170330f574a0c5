#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

namespace lockstep {

/// Fills `bytes` with those of some content, from `offset` on.
using ByteSource = std::function<void(int64_t offset, std::span<std::byte> bytes)>;

/// Holds bytes on disk until their number is known, which a contiguous dataset needs from the start. Its file
/// lies beside `output` but has no name, so nothing is left behind however the program ends.
class Spool {
 public:
  explicit Spool(const std::filesystem::path& output);

  void append(std::span<const std::byte> bytes);
  void append(std::string_view bytes) { append(std::as_bytes(std::span(bytes))); }

  template <class T>
  void append_value(T value) {
    append(std::as_bytes(std::span(&value, 1)));
  }

  int64_t size() const { return size_; }

  /// Call it only after the last append().
  void read(int64_t offset, std::span<std::byte> bytes) const;

  ByteSource from(int64_t first) const {
    return [this, first](int64_t offset, std::span<std::byte> bytes) { read(first + offset, bytes); };
  }

 private:
  void check(bool succeeded) const;

  std::string output_;
  std::unique_ptr<std::FILE, void (*)(std::FILE*)> file_;
  int64_t size_ = 0;
};

}  // namespace lockstep
