#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include <fmt/format.h>

#include <lockstep/data/files/element_type.h>

namespace lockstep {
namespace {

template <class T>
bool equals_an_int64(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::abs(value) < 0x1p63 && std::trunc(value) == value;
  } else {
    return std::in_range<int64_t>(value);
  }
}

// Going backwards, each result overwrites only elements that are done.
template <class T>
std::optional<InexactElement> widen(std::span<int64_t> values) {
  const std::byte* stored = std::as_bytes(values).data();
  for (int64_t index = std::ssize(values) - 1; index >= 0; --index) {
    T value;
    std::memcpy(&value, stored + index * sizeof(T), sizeof(T));
    if (!equals_an_int64(value)) return InexactElement{index, fmt::format("{}", value)};
    values[index] = static_cast<int64_t>(+value);
  }
  return std::nullopt;
}

// Each block is set aside first, so that the compiler may convert it in vectors.
template <class T>
void widen(std::span<double> values) {
  constexpr size_t kBlock = 256;
  const std::byte* stored = std::as_bytes(values).data();
  for (size_t end = values.size(); end > 0;) {
    const size_t count = std::min(end, kBlock);
    end -= count;
    std::array<T, kBlock> block;
    std::memcpy(block.data(), stored + end * sizeof(T), count * sizeof(T));
    for (size_t i = 0; i < count; ++i) values[end + i] = static_cast<double>(block[i]);
  }
}

template <class Signed, class Wide>
auto widen_integers(ElementType type, std::span<Wide> values) {
  return type.kind == ElementType::Kind::signed_integer ? widen<Signed>(values)
                                                        : widen<std::make_unsigned_t<Signed>>(values);
}

template <class Wide>
auto widen_elements(ElementType type, std::span<Wide> values) {
  if (type.swapped) {
    std::byte* element = std::as_writable_bytes(values).data();
    for (size_t done = 0; done < values.size(); ++done, element += type.bytes) {
      std::reverse(element, element + type.bytes);
    }
  }
  if (type.kind == ElementType::Kind::floating) {
    if constexpr (std::is_same_v<Wide, double>) {
      if (type.bytes == 2) return widen<_Float16>(values);
    }
    return type.bytes == 4 ? widen<float>(values) : widen<double>(values);
  }
  switch (type.bytes) {
    case 1:
      return widen_integers<int8_t>(type, values);
    case 2:
      return widen_integers<int16_t>(type, values);
    case 4:
      return widen_integers<int32_t>(type, values);
    default:
      return widen_integers<int64_t>(type, values);
  }
}

}  // namespace

std::optional<InexactElement> widen_in_place(ElementType type, std::span<int64_t> values) {
  return widen_elements(type, values);
}

void widen_in_place(ElementType type, std::span<double> values) {
  widen_elements(type, values);
}

}  // namespace lockstep
