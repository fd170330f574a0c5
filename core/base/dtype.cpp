#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include <lockstep/core/base/dtype.h>
#include <lockstep/core/base/error.h>

namespace lockstep {
namespace {

struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    // Rounding could carry a NaN's payload into infinity.
    bits = std::isnan(value) ? 0x7FFF : (wide + 0x7FFF + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

/// The OCP's types. E4M3 has no infinity, and only one NaN of each sign.
template <int FractionBits, uint32_t Largest>
struct Float8 {
  static constexpr int kDropped = 23 - FractionBits;
  static constexpr uint32_t kBias = (1U << (6 - FractionBits)) - 1;
  static constexpr float kLeastNormal = std::bit_cast<float>((128 - kBias) << 23);

  Float8() = default;
  explicit Float8(float value) {
    // The last place of this is worth the least subnormal, so adding it does the rounding.
    constexpr float kRounder = kLeastNormal * (1 << kDropped);
    const float size = std::abs(value);
    const uint32_t rebiased = std::bit_cast<uint32_t>(size) - ((127 - kBias) << 23);
    const uint32_t code =
        size < kLeastNormal
            ? std::bit_cast<uint32_t>(size + kRounder) - std::bit_cast<uint32_t>(kRounder)
            : (rebiased + (1U << (kDropped - 1)) - 1 + (rebiased >> kDropped & 1)) >> kDropped;
    bits = std::isnan(value) ? 0x7F : std::min(code, Largest) | (std::signbit(value) ? 0x80 : 0);
  }
  explicit operator float() const {
    const uint32_t code = bits & 0x7F;
    float size = code < 1U << FractionBits ? static_cast<float>(code) * kLeastNormal / (1 << FractionBits)
                                           : std::bit_cast<float>((code << kDropped) + ((127 - kBias) << 23));
    if (code > Largest) size = code == 0x7C ? INFINITY : NAN;
    return bits == code ? size : -size;
  }

  uint8_t bits;
};

template <class Visitor>
void with_host_type(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::f32:
      return visit(float{});
    case DType::bf16:
      return visit(BFloat16{});
    case DType::f16:
      return visit(_Float16{});
    case DType::e4m3:
      return visit(Float8<3, 0x7E>{});
    case DType::e5m2:
      return visit(Float8<2, 0x7B>{});
    case DType::i32:
      break;
  }
  refuse_dtype("a conversion", dtype);
}

}  // namespace

void refuse_dtype(std::string_view who, DType dtype) {
  fail(Category::internal, "{} does not take {}", who, name_of(dtype));
}

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (from_type == DType::f32 && to_type == DType::f32 && count > 0) {
    std::memmove(to, from, count * sizeof(float));
    return;
  }
  with_host_type(from_type, [&]<class From>(From) {
    with_host_type(to_type, [&]<class To>(To) {
      for (size_t i = 0; i < count; ++i) {
        From source;
        std::memcpy(&source, static_cast<const std::byte*>(from) + i * sizeof(From), sizeof(From));
        const auto result = static_cast<To>(static_cast<float>(source));
        std::memcpy(static_cast<std::byte*>(to) + i * sizeof(To), &result, sizeof(To));
      }
    });
  });
}

}  // namespace lockstep
