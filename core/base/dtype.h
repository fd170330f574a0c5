#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lockstep {

/// Code that maps these to anything else does so in a `switch` with no default, so that a new type does not
/// compile until each place has taken it or refused it.
enum class DType { f32, bf16, f16, i32, e4m3, e5m2 };

/// The types that a model's activations can have.
inline constexpr std::array<DType, 3> kPrecisions{DType::f32, DType::bf16, DType::f16};

struct DTypeInfo {
  enum class Kind {
    floating,
    integer,
    fp8,  ///< Floating too, but only scaled products take it.
  };

  const char* name;
  size_t size;
  Kind kind;
  double unit_roundoff = 0;  ///< The largest relative error of one rounding to the type.
  int lowest_exponent = 0;   ///< Of a normal number.
};

/// The table of types. It is no array, because GPU code reads it too.
constexpr DTypeInfo info_of(DType dtype) {
  using Kind = DTypeInfo::Kind;
  switch (dtype) {
    case DType::f32:
      return {"fp32", 4, Kind::floating, 0x1p-24, -126};
    case DType::bf16:
      return {"bf16", 2, Kind::floating, 0x1p-8, -126};
    case DType::f16:
      return {"fp16", 2, Kind::floating, 0x1p-11, -14};
    case DType::i32:
      return {"int32", 4, Kind::integer};
    case DType::e4m3:
      return {"e4m3", 1, Kind::fp8, 0x1p-4, -6};
    case DType::e5m2:
      return {"e5m2", 1, Kind::fp8, 0x1p-3, -14};
  }
  __builtin_unreachable();
}

constexpr size_t size_of(DType dtype) {
  return info_of(dtype).size;
}

constexpr bool is_floating(DType dtype) {
  return info_of(dtype).kind == DTypeInfo::Kind::floating;
}

constexpr std::string_view name_of(DType dtype) {
  return info_of(dtype).name;
}

/// Throws the `internal` error "`who` does not take int32". Shape rules refuse a user's wrong type earlier.
[[noreturn]] void refuse_dtype(std::string_view who, DType dtype);

/// Converts `count` floating-point elements in host memory, rounding to nearest even. Any alignment will do.
/// What is too large for an FP8 type becomes its largest number.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace lockstep
