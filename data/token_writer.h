#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include <lockstep/data/file.h>
#include <lockstep/data/hdf5_library.h>

namespace lockstep {

/// Writes a known number of byte tokens as the contiguous stream /tokens, with the attributes of
/// prepared_format.h. Hold lock_hdf5() while using it.
class TokenWriter {
 public:
  /// Makes the parent folders. Nothing appears at `path` before publish().
  TokenWriter(const std::filesystem::path& path, int64_t tokens);

  int64_t tokens_left() const { return tokens_ - written_; }
  void append(std::span<const std::byte> tokens);

  /// Completes the file. It is a step of its own so that all outputs can be whole before any is published.
  void finish();
  void publish() { staged_.publish(); }

 private:
  void set_attribute(const char* name, hid_t type, const void* value);

  StagedFile staged_;
  Hdf5Check check_;
  Hdf5Id file_;
  Hdf5Id dataset_;
  int64_t tokens_;
  int64_t written_ = 0;
};

}  // namespace lockstep
