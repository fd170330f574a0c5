#pragma once

#include <array>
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

/// (x) -> its columns, cut into parts of these widths. Its gradient is one pass, unlike that of as many
/// slices.
struct SplitColumns final : Op {
  explicit SplitColumns(std::vector<int64_t> widths) : widths(std::move(widths)) {}

  /// Makes a back end's kernel of its kernels for JoinColumns.
  Kernel from_joins(const Signature& signature,
                    const std::function<Kernel(const JoinColumns&, const Signature&)>& make) const;

  std::string_view name() const override { return "split_columns"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;

  std::vector<int64_t> widths;
};

/// It has no sharding rule, and so belongs in `record_manually`.
template <class... Widths>
std::array<Tensor, sizeof...(Widths)> split_columns(Tensor x, Widths... widths) {
  std::array<Tensor, sizeof...(Widths)> parts;
  std::ranges::copy(record(SplitColumns({widths...}), {x}), parts.begin());
  return parts;
}

/// The parts side by side, each of them whole.
Tensor join_columns(const std::vector<Tensor>& parts, Where where = Where::current());

/// A new floating-point tensor of zeros.
Tensor zeros(Graph& graph, TensorSpec spec, Where where = Where::current());

/// x as the columns from `first` on of a tensor that has `total`, of which the others are zero.
Tensor pad_columns(Tensor x, int64_t first, int64_t total, Where where = Where::current());

}  // namespace lockstep
