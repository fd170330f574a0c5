#pragma once

#include <lockstep/kernels/ops/attention/attention.h>

namespace lockstep {

/// (qkv, table) -> qkv with its queries and keys rotated by their position; values pass through.
/// The table is FP32 [length, 2 pairs]: for each position, the pairs' cosines followed by their sines. As in
/// transformers, element i of a head pairs with element i + pairs, and any elements after those stay.
struct Rope final : Op {
  explicit Rope(HeadLayout layout, bool inverse = false) : layout(layout), inverse(inverse) {}

  std::string_view name() const override { return "rope"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    ShardingRule rule = ShardingRule::elementwise(signature);  // attention checks that heads are whole
    rule.inputs[1].back() = ShardingRule::kMixed;
    return rule;
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t input) const override { return input == 0; }

  HeadLayout layout;
  bool inverse;  ///< Rotates the other way, which is the gradient.
};

Tensor rope(Tensor qkv, Tensor table, HeadLayout layout, Where where = Where::current());

}  // namespace lockstep
