#pragma once

#include <limits>

#include <lockstep/core/graph/record.h>

// Tokens as rows that are sorted by expert. A tensor of such rows has room for any routing. Only those below
// the last offset are filled: no kernel reads or writes the spare ones, which hold garbage.
namespace lockstep {

/// What SortChoices gives.
struct SortedRows {
  Tensor offsets, order, places;
  double usual_share = 1;  ///< Of the room, which balanced routing fills. Only estimates use it.
};

/// Its first input is the offsets.
struct SortedRowsOp : Op {
  explicit SortedRowsOp(double usual_share) : usual_share(usual_share) {}

  /// Whether an operand is a tensor of sorted rows.
  virtual bool sorts_input(size_t index) const { return index > 0; }
  virtual bool sorts_outputs() const { return true; }

  double usual_share;
};

/// (offsets, x [tokens, width], order, places [tokens, chosen]) -> each row's token.
struct SpreadRows final : SortedRowsOp {
  using SortedRowsOp::SortedRowsOp;

  std::string_view name() const override { return "spread_rows"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  bool sorts_input(size_t index) const override { return index == 2; }
};

/// (offsets, rows [room, width], order, places) -> the sum of each token's rows, in the order of its choices.
struct SumRows final : SortedRowsOp {
  using SortedRowsOp::SortedRowsOp;

  std::string_view name() const override { return "sum_rows"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  bool sorts_input(size_t index) const override { return index == 1 || index == 2; }
  bool sorts_outputs() const override { return false; }
};

Tensor spread_rows(const SortedRows& rows, Tensor x, Where where = Where::current());
Tensor sum_rows(const SortedRows& rows, Tensor x, Where where = Where::current());

/// g · sigmoid(sharpness · g) · (u + up_offset), where g is the gate and u the up, each cut off at the limit:
/// g only from above. The defaults make SwiGLU.
struct GateFormula {
  float sharpness = 1;
  float limit = std::numeric_limits<float>::infinity();
  float up_offset = 0;
  bool is_interleaved = false;  ///< Gates and ups alternate. Otherwise the gates are the first half.
};

/// (offsets, gates and ups [room, 2 · inner], FP32 weights [room, 1]) -> the formula times the row's weight.
/// With the weights applied here, backward has no need of the experts' results.
struct ExpertGate final : SortedRowsOp {
  ExpertGate(double usual_share, GateFormula formula) : SortedRowsOp(usual_share), formula(formula) {}

  std::string_view name() const override { return "expert_gate"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  Tensor remake(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const override;

  GateFormula formula;
};

/// (offsets, gates and ups, weights, dy) -> the gradients of those two.
struct ExpertGateBackward final : SortedRowsOp {
  ExpertGateBackward(double usual_share, GateFormula formula) : SortedRowsOp(usual_share), formula(formula) {}

  std::string_view name() const override { return "expert_gate"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  bool can_overwrite(size_t output, size_t input) const override { return output == 0 && input == 1; }

  GateFormula formula;
};

}  // namespace lockstep
