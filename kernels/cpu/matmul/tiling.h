#pragma once

#include <algorithm>

#include <lockstep/core/base/arithmetic.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

// How products cut up their work, which decides the size of their workspace.
namespace lockstep::cpu {

constexpr int64_t kFewProducts = 1 << 19;  ///< Not worth waking threads for.

constexpr int64_t kMostFewRows = 32;

/// Whether a·bᵀ has so few rows, as in generation, that packing b would cost more than its use. A short sum
/// allows fewer, since it spends much of its time on adding up the lanes.
inline bool has_few_rows(MatMul::Sizes sizes) {
  return sizes.m <= std::clamp<int64_t>(sizes.k / 8, 4, kMostFewRows);
}

/// Most FP32 products are oneDNN's. The others are our own Gemm's, which needs no widened copy of a whole
/// operand.
template <class Product>
bool goes_to_onednn(const Product& op, const Signature& signature) {
  return signature.inputs[0].dtype == DType::f32 && !op.ignores_threads &&
         !(op.transpose == Transpose::b && has_few_rows(op.sizes(signature.inputs)));
}

/// How oneDNN is given an operand of a product: as it is, or as a copy whose rows are `stride` apart.
struct GemmOperand {
  /// `walks_down` says that the sum runs down the operand's columns, and `uses` how often each element is
  /// used.
  GemmOperand(const TensorSpec& spec, bool walks_down, int64_t uses);

  static GemmOperand a(const MatMul& op, const Signature& signature) {
    return {signature.inputs[0], op.transpose == Transpose::a, op.sizes(signature.inputs).n};
  }
  static GemmOperand b(const MatMul& op, const Signature& signature) {
    return {signature.inputs[1], op.transpose != Transpose::b, op.sizes(signature.inputs).m};
  }

  int64_t copied_floats() const { return stride == columns ? 0 : rows * stride; }

  int64_t rows;
  int64_t columns;
  int64_t stride;
};

/// The blocks of our own Gemm, in 32-bit words. The sizes suffice for any unit and instruction set.
struct GemmTiling {
  static constexpr int64_t kStep = 32;    ///< Columns are cut at its multiples.
  static constexpr int64_t kStrips = 96;  ///< And rows at this one's: it is whole strips for every unit.
  static constexpr int64_t kRows = 6 * kStrips;
  static constexpr int64_t kColumns = 768;
  static constexpr int64_t kDepth = 576;
  static constexpr int64_t kRightWords = 65536;  ///< Half of a small second-level cache.
  static constexpr int64_t kRightColumns = 384;

  explicit GemmTiling(MatMul::Sizes sizes)
      : rows(std::min(round_up(sizes.m, kStep), kRows)),
        columns(std::min(round_up(sizes.n, kStep), kColumns)),
        depth(std::min(round_up(sizes.k, kStep), kDepth)),
        is_deep(sizes.k > kDepth) {}

  // Rows have a line to spare, so that those of a power of two do not crowd into a few sets of the cache.
  int64_t left_floats() const { return rows * (depth + 16); }
  int64_t right_floats() const { return std::min(depth * columns, kRightWords); }
  int64_t sums_step() const { return columns + 16; }
  int64_t thread_floats() const {
    return left_floats() + right_floats() + (is_deep ? rows : kStep) * sums_step();
  }

  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool is_deep;  ///< The sum takes several blocks, between which all of a block's sums are kept.
};

}  // namespace lockstep::cpu
