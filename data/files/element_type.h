#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace lockstep {

/// How a file stores a number: as an integer of 1, 2, 4 or 8 bytes, or as a float of 4 or 8.
struct ElementType {
  enum class Kind { signed_integer, unsigned_integer, floating };

  Kind kind = Kind::signed_integer;
  int64_t bytes = 8;
  bool swapped = false;  ///< Whether the byte order is the opposite of this machine's.
};

/// An element that no int64 equals, such as 0.5 or 2^63.
struct InexactElement {
  int64_t index;
  std::string value;
};

/// Turns the `values.size()` elements of `type` at the start of that memory into int64, in place. It never
/// rounds or clips: it stops at an element for which it would have to.
std::optional<InexactElement> widen_in_place(ElementType type, std::span<int64_t> values);

/// The same to the nearest doubles. Here a float may also have 2 bytes.
void widen_in_place(ElementType type, std::span<double> values);

}  // namespace lockstep
