#pragma once

#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep {

/// (qkv, query gain, key gain) -> qkv with each query head and key head RMS-normalised, in FP32 with one
/// rounding at the end; values pass through. The gains are [head_dim], of qkv's type.
struct HeadNorm final : Op {
  HeadNorm(HeadLayout layout, float epsilon, float gain_offset = 0)
      : layout(layout), epsilon(epsilon), gain_offset(gain_offset) {}

  std::string_view name() const override { return "head_norm"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::elementwise(signature);  // attention checks that heads are whole
    rule.inputs[1] = rule.inputs[2] = {ShardingRule::kMixed};
    return rule;
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }

  HeadLayout layout;
  float epsilon;
  float gain_offset;  ///< As in Norm.
};

/// (dy, qkv, query gain, key gain) -> (dqkv, the query gain's gradient, the key gain's). The last two are
/// FP32. A head is short, so it is measured again and forward keeps no statistics.
struct HeadNormBackward final : Op {
  /// How many partial sums a GPU's blocks write to the workspace.
  static int64_t gpu_partials(int64_t tokens);

  HeadNormBackward(HeadLayout layout, float epsilon, float gain_offset = 0)
      : layout(layout), epsilon(epsilon), gain_offset(gain_offset) {}

  std::string_view name() const override { return "head_norm"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_overwrite(size_t output, size_t input) const override { return output == 0 && input == 0; }
  bool can_accumulate(size_t output) const override { return output > 0; }

  HeadLayout layout;
  float epsilon;
  float gain_offset;  ///< As in Norm.
};

/// Qwen3's q_norm and k_norm.
Tensor normalise_heads(Tensor qkv, Tensor query_gain, Tensor key_gain, HeadLayout layout, float epsilon,
                       float gain_offset = 0, Where where = Where::current());

}  // namespace lockstep
