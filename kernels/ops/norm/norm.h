#pragma once

#include <lockstep/core/graph/record.h>

namespace lockstep {

enum class NormKind {
  layer,  ///< Subtracts the mean; has a gain and a bias.
  rms,    ///< Has only a gain.
};

/// Normalises each row, in FP32 with one rounding at the end.
///   (x, gain, [bias]) -> (y, stats), or with `adds_residual`
///   (x, residual, gain, [bias]) -> (y, stats, sum), where the rounded sum = x + residual is normalised.
/// stats is FP32 [rows, 2]: the mean (0 for RMS) and 1 / sqrt(variance + epsilon).
struct Norm final : Op {
  Norm(NormKind kind, float epsilon, bool adds_residual = false)
      : kind(kind), epsilon(epsilon), adds_residual(adds_residual) {}

  size_t gain_index() const { return adds_residual ? 2 : 1; }

  std::string_view name() const override { return kind == NormKind::layer ? "layer_norm" : "rms_norm"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::along(signature, {-1});
    rule.takes_zero_rows = true;
    return rule;
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t output, size_t input) const override { return output == 2 && input < 2; }
  Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;

  NormKind kind;
  float epsilon;
  bool adds_residual;
  float gain_offset = 0;  ///< Is added to the gain in FP32, as Gemma adds 1.
};

/// (dy, x, gain, stats, [dsum]) -> (dx + dsum, dgain, [dbias], [total]), where x is what was normalised.
/// With `sums_columns`, total is the sum of the rounded first output's rows. It, dgain and dbias are FP32.
struct NormBackward final : Op {
  /// Enough partial sums to fill a GPU of 160 multiprocessors. The kernel uses as many as fill the real one.
  static int64_t most_gpu_partials(const TensorSpec& dy);

  explicit NormBackward(NormKind kind, bool sums_columns = false) : kind(kind), sums_columns(sums_columns) {}

  std::string_view name() const override { return kind == NormKind::layer ? "layer_norm" : "rms_norm"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_overwrite(size_t output, size_t input) const override { return output == 0 && input == 4; }
  bool can_accumulate(size_t output) const override { return output > 0; }

  NormKind kind;
  bool sums_columns;
  float gain_offset = 0;
};

Tensor layer_norm(Tensor x, Tensor gain, Tensor bias, float epsilon, Where where = Where::current());
Tensor rms_norm(Tensor x, Tensor gain, float epsilon, float gain_offset = 0, Where where = Where::current());

}  // namespace lockstep
