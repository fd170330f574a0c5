#pragma once

#include <cstddef>

namespace lockstep::emulator {

/// Fills whatever has no defined value. It reads as NaN in every floating-point type, and as -1.
constexpr unsigned char kPoison = 0xff;

/// Where a range of bytes lies.
enum class Space {
  device,
  pinned,
  pageable,  ///< Not allocated by CUDA.
  invalid,   ///< Freed, or reaching outside its allocation.
};

Space space_of(const void* start, size_t bytes);

/// Poisoned memory that is aligned to 256 bytes, between pages that cannot be touched.
void* allocate(Space space, size_t bytes);
void release(Space space, void* start);

size_t free_device_bytes();

}  // namespace lockstep::emulator
