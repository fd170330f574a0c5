#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>

namespace lockstep {

enum class Transpose { none, a, b };

/// (a, b, [bias]) -> a·b + bias, with at most one operand transposed and each seen as rows by columns.
/// The operands and the bias share one type; products are summed in FP32 and rounded once. The result has
/// that type or FP32. Only the product without a bias can accumulate.
struct MatMul final : Op {
  /// Only a layer's products may run in FP8. In backward their first operand is a gradient.
  enum class Role { other, layer_forward, layer_backward };

  MatMul(Transpose transpose, DType result, Role role = Role::other)
      : transpose(transpose), result(result), role(role) {}

  /// The result is m by n, and each element sums k products.
  struct Sizes {
    int64_t m, n, k;
  };
  Sizes sizes(std::span<const TensorSpec> inputs) const;

  std::string_view name() const override { return "matmul"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
  double flops(const Signature& signature) const override;

  Transpose transpose;
  DType result;
  Role role;
  bool ignores_threads = false;  ///< On a CPU, it gives the same bits on any number of them.
};

/// (a, b) -> a·b for each pair of matrices, which are the last two axes. The operands have the same leading
/// axes. Otherwise it is MatMul, but for its gradient, which `matmul` supplies.
struct BatchedMatMul final : Op {
  BatchedMatMul(Transpose transpose, DType result) : transpose(transpose), result(result) {}

  /// Of one product.
  MatMul::Sizes sizes(std::span<const TensorSpec> inputs) const;

  std::string_view name() const override { return "matmul"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
  double flops(const Signature& signature) const override;

  Transpose transpose;
  DType result;
  bool ignores_threads = false;
};

/// (x) -> the FP32 sum of x's rows: a bias's gradient.
struct ColumnSum final : Op {
  /// How many partial sums a GPU's blocks write to the workspace.
  static int64_t gpu_partials(int64_t rows);

  std::string_view name() const override { return "column_sum"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }
};

}  // namespace lockstep
