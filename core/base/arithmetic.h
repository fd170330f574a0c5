#pragma once

#include <concepts>
#include <source_location>
#include <type_traits>
#include <utility>

#include <lockstep/core/base/error.h>

namespace lockstep {

template <std::integral T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

template <std::integral T>
T exact_div(T value, std::type_identity_t<T> divisor,
            std::source_location where = std::source_location::current()) {
  expect(value % divisor == 0, "the division leaves no remainder", where);
  return value / divisor;
}

/// An integer conversion that is known to keep the value.
template <std::integral To, std::integral From>
To narrow(From value, std::source_location where = std::source_location::current()) {
  expect(std::in_range<To>(value), "the value fits the narrower type", where);
  return static_cast<To>(value);
}

}  // namespace lockstep
