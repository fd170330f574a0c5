#pragma once

#include <cmath>
#include <cstdint>

#include <lockstep/core/base/random.h>
#include <lockstep/core/graph/op.h>

// Sums whose bits do not depend on how their terms are shared out. The first three revise their output, and
// so are recorded with Write::accumulate.
namespace lockstep {

/// (FP32 stack [parts, ...]) -> the FP32 sum, to which each part has been added in turn.
struct AddInOrder final : Op {
  std::string_view name() const override { return "add_in_order"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
};

/// (x, of 16-bit words) -> int32 [1], to which each word times an odd number of its own has been added,
/// modulo 2³². So any one flipped bit changes it.
struct Checksum final : Op {
  std::string_view name() const override { return "checksum"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
};

/// (FP32 x) -> bins, int32 [kBins, 2], to which the squares of x have been added. Each block of them is
/// summed in FP32, and its significand goes to the 64-bit integer of its exponent. Those add up alike in any
/// order.
struct BinSquares final : Op {
  static constexpr int kBlock = 128;
  static constexpr int kBins = 256;

  LOCKSTEP_HOST_DEVICE static uint32_t bin_of(uint32_t bits) { return bits >> 23 & (kBins - 1); }
  LOCKSTEP_HOST_DEVICE static uint32_t significand_of(uint32_t bits) {
    return bin_of(bits) == 0 ? 0 : (bits & 0x7FFFFF) | 0x800000;  // subnormal sums do not count
  }

  std::string_view name() const override { return "bin_squares"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
};

/// (several ranks' bins [ranks, kBins, 2]) -> FP32 [1], what they add up to, or a NaN if that is not finite.
struct SumBins final : Op {
  LOCKSTEP_HOST_DEVICE static double value_of(const uint32_t* bins, int64_t ranks, int64_t bin) {
    uint64_t total = 0;
    for (int64_t at = bin; at < ranks * BinSquares::kBins; at += BinSquares::kBins)
      total += uint64_t{bins[2 * at + 1]} << 32 | bins[2 * at];
    if (bin == BinSquares::kBins - 1) return total == 0 ? 0 : NAN;
    return ::ldexp(static_cast<double>(total), static_cast<int>(bin) - 150);
  }

  std::string_view name() const override { return "sum_bins"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
};

}  // namespace lockstep
