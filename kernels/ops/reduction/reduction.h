#pragma once

#include <lockstep/core/graph/record.h>
#include <lockstep/kernels/ops.h>
#include <lockstep/kernels/ops/shape/walk.h>

namespace lockstep {

/// (x of any type) -> `result`, whose shape broadcasts to x's. Each element is the sum or the largest of
/// those that broadcasting would copy it to, divided by `divisor`. A NaN is larger than every number.
struct Reduce final : Op {
  enum class Kind { sum, max };

  Reduce(Kind kind, TensorSpec result, float divisor = 1, std::vector<int> axes = {})
      : kind(kind), result(std::move(result)), divisor(divisor), axes(std::move(axes)) {}

  std::string_view name() const override;
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;
  size_t workspace_bytes(const Signature& signature, const Target& target) const override;
  bool can_accumulate(size_t /*output*/) const override { return true; }

  Kind kind;
  TensorSpec result;
  float divisor;
  std::vector<int>
      axes;  ///< Those that the call named. The shapes do not show one of size 1, as a shard can be.
};

/// How a kernel goes through a reduction. Term t of output o is at `kept.offset(o) + reduced.offset(t)`.
struct ReductionPlan {
  ReductionPlan(const Shape& x, const Shape& result, DeviceKind device);

  /// The partial results in the workspace, as [parts, outputs]: doubles on a CPU and floats on a GPU.
  int64_t partials() const { return parts == 1 ? 0 : parts * outputs; }

  int64_t outputs;
  int64_t terms;  ///< Of each output.
  Walk kept;
  Walk reduced;
  /// Whether a vector, or a block of threads, takes neighbouring terms and not neighbouring outputs.
  bool is_along_terms;
  /// With few outputs, each one's terms are cut into this many parts to be shared out. The cuts depend on
  /// the shapes alone, so the result does not depend on the number of threads.
  int64_t parts;
};

/// The gradient of broadcasting: x summed down to `result`'s shape and divided by `divisor`. If there is
/// nothing to sum or divide, the result is x's memory and keeps its type.
Tensor sum_to(Tensor x, const TensorSpec& result, float divisor = 1, Where where = Where::current());

}  // namespace lockstep
