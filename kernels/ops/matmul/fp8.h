#pragma once

#include <cmath>
#include <memory>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/core/base/random.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

// Products in FP8, of BF16 operands that each have one scale.
namespace lockstep {

/// The operands of these ops start at multiples of so many bytes, and FP8 rows are such a multiple long.
constexpr int64_t kFp8Alignment = 16;

/// GPUs multiply FP8 from sm_89 on.
inline bool has_fp8(const Target& target) {
  return target.kind == DeviceKind::cpu || target.compute_capability >= 89;
}

/// The least power of two by which `largest` must be divided to fit the type, or a NaN for an infinity. So a
/// scale changes no rounding but that of subnormals, and results hardly depend on how a tensor is shared out.
LOCKSTEP_HOST_DEVICE inline float fp8_scale(float largest, DType dtype) {
  if (!(largest < INFINITY)) return NAN;
  int exponent = 0;
  const float fraction = frexpf(fmaxf(largest, 0x1p-80F), &exponent);
  // The largest numbers are 0.875 · 2⁹ and 0.875 · 2¹⁶.
  return ldexpf(1, exponent + (fraction > 0.875F ? 1 : 0) - (dtype == DType::e4m3 ? 9 : 16));
}

/// (x) -> (scale, [x / scale], [its transpose]), where x is BF16 and the scale FP32 [1]. The transpose's rows
/// are filled up with zeros.
///
/// With a `maker` it takes that op's inputs instead, and gives the same bits without x ever being written.
struct ToFp8 final : Op {
  static constexpr int64_t kGpuPartials = 1024;

  ToFp8(DType dtype, bool by_rows, bool transposed, std::shared_ptr<const Op> maker = nullptr)
      : dtype(dtype), by_rows(by_rows), transposed(transposed), maker(std::move(maker)) {}

  static bool can_take_over(const Op& maker);
  TensorSpec source(std::span<const TensorSpec> inputs) const;

  std::string_view name() const override { return "to_fp8"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;

  DType dtype;
  bool by_rows;
  bool transposed;
  std::shared_ptr<const Op> maker;
};

/// (a, b, a's scale, b's scale, [bias]) -> a·bᵀ times both scales, plus the bias. b is E4M3. Otherwise it is
/// MatMul in BF16.
struct ScaledMatMul final : Op {
  explicit ScaledMatMul(DType result) : plain(Transpose::b, result) {}

  /// That of `plain`, on the same numbers in BF16.
  static Signature widened(Signature signature);

  std::string_view name() const override { return "fp8_matmul"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
  double flops(const Signature& signature) const override { return plain.flops(signature); }

  MatMul plain;
};

}  // namespace lockstep
