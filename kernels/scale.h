#pragma once

#include <lockstep/core/record.h>

namespace lockstep {

/// (x) -> factor · x, in FP32 with one rounding.
struct Scale final : Op {
  explicit Scale(float factor) : factor(factor) {}

  std::string_view name() const override { return "scale"; }
  std::vector<TensorSpec> infer(std::span<const TensorSpec> inputs) const override;
  void backward(Backward& pass) const override;
  bool can_overwrite(size_t /*output*/, size_t /*input*/) const override { return true; }
  std::shared_ptr<const Op> for_rows(const RowShare& /*share*/) const override {
    return std::make_shared<Scale>(*this);
  }

  float factor;
};

Tensor scale(Tensor x, float factor, Where where = Where::current());

}  // namespace lockstep
