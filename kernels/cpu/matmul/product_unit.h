#pragma once

namespace lockstep::cpu {

/// What multiplies matrices. All sum in FP32. A processor that has one has those before it.
enum class ProductUnit {
  fma,       ///< FP32 multiply-adds, on operands that are widened first.
  bf16_dot,  ///< AVX-512's dot product of BF16 pairs.
  amx,       ///< Intel's tiles of BF16 pairs.
};

/// The best for BF16 that this processor has, and that Linux and ONEDNN_MAX_CPU_ISA allow.
ProductUnit native_bf16_unit();

/// Whether products, convolutions and attention take BF16 as it is here, and so can be faster than in FP32.
inline bool has_native_bf16() {
  return native_bf16_unit() != ProductUnit::fma;
}

}  // namespace lockstep::cpu
