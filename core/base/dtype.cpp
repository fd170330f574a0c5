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

template <class Visitor>
void with_host_type(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::f32:
      return visit(float{});
    case DType::bf16:
      return visit(BFloat16{});
    case DType::f16:
      return visit(_Float16{});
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
