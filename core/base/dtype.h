#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lockstep {

enum class DType { f32, bf16, f16, i32 };

constexpr size_t size_of(DType dtype) {
  return dtype == DType::bf16 || dtype == DType::f16 ? 2 : 4;
}

constexpr bool is_floating(DType dtype) {
  return dtype != DType::i32;
}

/// "fp32", "bf16", "fp16" or "int32".
std::string_view name_of(DType dtype);

/// Converts `count` floating-point elements in host memory, rounding to nearest even. Any alignment will do.
void convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace lockstep
