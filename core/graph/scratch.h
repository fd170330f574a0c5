#pragma once

#include <cstddef>
#include <span>

#include <lockstep/core/base/arithmetic.h>

namespace lockstep {

/// Whole buffers and workspaces start at a multiple of this, which is what cuBLASLt assumes.
constexpr size_t kAlignment = 256;

/// Hands out aligned arrays from a kernel's workspace.
class Scratch {
 public:
  explicit Scratch(std::span<std::byte> workspace) : free_(workspace) {}

  /// The workspace that `take<T>(count)` uses up.
  template <class T>
  static constexpr size_t bytes(int64_t count) {
    return round_up(static_cast<size_t>(count) * sizeof(T), kAlignment);
  }

  template <class T>
  T* take(int64_t count) {
    expect(bytes<T>(count) <= free_.size(), "the op asked for all the workspace that its kernel takes");
    T* array = reinterpret_cast<T*>(free_.data());
    free_ = free_.subspan(bytes<T>(count));
    return array;
  }

 private:
  std::span<std::byte> free_;
};

}  // namespace lockstep
