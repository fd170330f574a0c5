#pragma once

#include <lockstep/core/base/random.h>
#include <lockstep/kernels/ops/experts/sorted_rows.h>
#include <lockstep/kernels/ops/matmul/matmul.h>

namespace lockstep {

/// Where each expert's product of a GroupedProduct lies. Operands are row-major as they are stored.
struct GroupedSizes {
  /// c is m by n, and each element sums k products. The others are the operands' first elements.
  struct Product {
    int m, n, k;
    int64_t a, b, c;
  };

  LOCKSTEP_HOST_DEVICE Product of(const int32_t* offsets, int expert) const {
    const int64_t first = offsets[expert];
    const int rows = offsets[expert + 1] - offsets[expert];
    const int64_t matrix = int64_t{expert} * outputs * inputs;
    if (transpose == Transpose::a) return {outputs, inputs, rows, first * outputs, first * inputs, matrix};
    if (transpose == Transpose::b) return {rows, outputs, inputs, first * inputs, matrix, first * outputs};
    return {rows, inputs, outputs, first * outputs, matrix, first * inputs};
  }

  /// The row lengths of a and b.
  LOCKSTEP_HOST_DEVICE int a_step() const { return transpose == Transpose::b ? inputs : outputs; }
  LOCKSTEP_HOST_DEVICE int b_step() const { return inputs; }

  /// Of an expert that has all the rows.
  MatMul::Sizes largest() const;

  Transpose transpose;
  int experts, room;
  int outputs, inputs;  ///< Of one expert's weights.
};

/// (offsets, a, b) -> a product for each expert, on its own rows. Weights are [experts · outputs, inputs].
///  - Transpose::b: rows [room, inputs] and weights -> rows [room, outputs].
///  - Transpose::none: rows [room, outputs] and weights -> rows [room, inputs].
///  - Transpose::a: rows [room, outputs] and [room, inputs] -> the weights' FP32 gradient.
/// Products are summed in FP32, in an order that depends only on the offsets. `grouped_linear` has the
/// gradient.
struct GroupedProduct final : SortedRowsOp {
  GroupedProduct(double usual_share, Transpose transpose) : SortedRowsOp(usual_share), transpose(transpose) {}

  GroupedSizes sizes(std::span<const TensorSpec> inputs) const;

  std::string_view name() const override { return "grouped_matmul"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
  double flops(const Signature& signature) const override;
  bool sorts_input(size_t index) const override { return index == 1 || (index == 2 && !sorts_outputs()); }
  bool sorts_outputs() const override { return transpose != Transpose::a; }

  Transpose transpose;
  bool ignores_threads = false;  ///< As in MatMul.
};

/// One linear layer of all experts. Each of the later pairs may be absent.
struct GroupedWeights {
  Tensor matrix;
  Tensor down, up;  ///< An adapter's: it adds x·downᵀ·upᵀ.
  /// Sorted rows, and weights for them. A bias is such a product too, so that no kernel has to know of it.
  Tensor bias_factors, bias;
};

Tensor grouped_linear(const SortedRows& rows, Tensor x, const GroupedWeights& weights,
                      Where where = Where::current());

}  // namespace lockstep
