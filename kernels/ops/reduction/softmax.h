#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>

// The ops whose last axis is a set of classes.
namespace lockstep {

/// (x) -> the softmax of each row, or its logarithm. A row that is all -infinity gives NaNs, as in PyTorch.
struct Softmax final : Op {
  explicit Softmax(bool is_log) : is_log(is_log) {}

  std::string_view name() const override { return is_log ? "log_softmax" : "softmax"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::along(signature, {-1});
  }
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }

  bool is_log;
};

/// (dy, y) -> y (dy - Σ dy y), or for the logarithm dy - exp(y) Σ dy.
struct SoftmaxBackward final : Op {
  explicit SoftmaxBackward(bool is_log) : is_log(is_log) {}

  std::string_view name() const override { return Softmax(is_log).name(); }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }

  bool is_log;
};

/// (x) -> int32: where each row first has its largest element. A NaN is larger than every number.
struct ArgMax final : Op {
  std::string_view name() const override { return "argmax"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::along(signature, {-1});
  }
};

/// (int32 indices) -> FP32 with a last axis of `classes`, which is 1 at the index and 0 elsewhere.
struct OneHot final : Op {
  explicit OneHot(int64_t classes) : classes(classes) {}

  std::string_view name() const override { return "one_hot"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override {
    return ShardingRule::along(signature, {});
  }

  int64_t classes;
};

}  // namespace lockstep
