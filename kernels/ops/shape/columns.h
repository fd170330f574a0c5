#pragma once

#include <utility>

#include <lockstep/core/graph/record.h>

namespace lockstep {

/// (x, ...) -> ranges of the inputs' columns, side by side. The inputs have one floating-point type and equal
/// numbers of rows, and the result has the first one's leading dimensions. It has a gradient if each
/// input is used whole and once.
struct JoinColumns final : Op {
  /// The columns `first` to `first + count - 1` of one input.
  struct Part {
    size_t input;
    int64_t first;
    int64_t count;
  };

  explicit JoinColumns(std::vector<Part> parts) : parts(std::move(parts)) {}

  std::string_view name() const override { return "join_columns"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  std::optional<ShardingRule> sharding(const Signature& signature) const override;
  void backward(Backward& pass) const override;

  std::vector<Part> parts;
};

/// The parts side by side, each of them whole.
Tensor join_columns(const std::vector<Tensor>& parts, Where where = Where::current());

/// A new floating-point tensor of zeros.
Tensor zeros(Graph& graph, TensorSpec spec, Where where = Where::current());

/// x as the columns from `first` on of a tensor that has `total`, of which the others are zero.
Tensor pad_columns(Tensor x, int64_t first, int64_t total, Where where = Where::current());

}  // namespace lockstep
